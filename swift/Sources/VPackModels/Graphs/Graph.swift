import Foundation

/// A way to run a model on token ids.
protocol ScoringGraph {
    /// Gives the log-probability of each token of each tail. Tails are distinct, and neither they nor the context are
    /// empty. The cache is left with as much of the context as the graph can keep.
    func score(_ tails: [Ids], after context: Ids, cache: PrefixCache) throws -> [[Float]]
}

/// A graph that also gives the whole distribution of the next token.
protocol PredictingGraph: ScoringGraph {
    /// How many branches share a call.
    var rows: Int { get }

    /// Reads more tokens into the cache.
    func advance(_ cache: PrefixCache, by ids: Ids) throws -> Prediction
    /// Reads branches that each continue the cache, which stays as it is.
    func grow(_ branches: [Branch], from cache: PrefixCache) throws -> [Prediction]
}

/// Tokens after a cached context.
struct Branch {
    let ids: Ids
    /// The keys and values of its first tokens, which were read before. At least one token is left to read.
    var known: [KeyValues] = []
}

/// What the model gave after a token.
struct Prediction {
    let logProbabilities: [Float]
    /// The keys and values of that token alone. Nil from a graph without a cache.
    let keyValues: KeyValues?

    init(logits: Output, at place: [Int], keyValues: KeyValues? = nil) throws {
        self.keyValues = keyValues
        logProbabilities = try logits.withRow(at: place) { row in
            let total = logSumExp(row)
            guard total.isFinite else { throw VPackError.notFinite }
            return Array(unsafeUninitializedCapacity: row.count) { values, count in
                for index in row.indices { values.initializeElement(at: index, to: Float(Double(row[index]) - total)) }
                count = row.count
            }
        }
    }

    var byteCount: Int { logProbabilities.count * MemoryLayout<Float>.stride + (keyValues?.byteCount ?? 0) }
}

/// The graphs of a release. Each is made once, so that ranking and completion share its functions.
final class Graphs {
    private let manifest: Manifest
    private let folder: URL
    private let monitor: Monitor
    private var made: [String: any ScoringGraph] = [:]

    init(_ manifest: Manifest, in folder: URL, monitor: Monitor) {
        self.manifest = manifest
        self.folder = folder
        self.monitor = monitor
    }

    func named(_ name: String) throws -> any ScoringGraph {
        if let graph = made[name] { return graph }
        func function(_ role: String) throws -> ModelFunction {
            guard let graph = manifest.graphs[name], let signature = graph.functions[role] else {
                throw VPackError.mismatch("the graph \(name)")
            }
            return ModelFunction(signature, in: ModelFile(graph, of: manifest, in: folder), monitor: monitor)
        }
        let graph: any ScoringGraph =
            switch name {
            case "rank": try RankGraph(main: function("main"))
            case "batch":
                try BatchGraph(
                    prefix: function("prefix"), score: function("score"), logits: function("logits"),
                    tokensPerCall: manifest.tokensPerCall)
            case "stateless": try StatelessGraph(main: function("main"))
            default: throw VPackError.mismatch("the graph \(name)")
            }
        made[name] = graph
        return graph
    }
}
