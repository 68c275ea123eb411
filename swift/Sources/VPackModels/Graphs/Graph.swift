import Foundation

/// A way to run a model on token ids. No context is empty, and the cache is left with as much of it as can be kept.
protocol Graph {
    func loadForRanking() throws

    /// Gives the log-probability of each token of each tail. Tails are distinct, and none is empty.
    func score(_ tails: [Ids], after context: Ids, cache: PrefixCache) throws -> [[Float]]

    /// Gives the log-probabilities of the token after the context and a path: for the one given, and for those
    /// of the others that fit in its call. Paths are distinct, and the earlier are preferred.
    func predict(_ path: Ids, and others: [Ids], after context: Ids, cache: PrefixCache) throws -> [Ids: [Float]]
}

/// The graphs of a release. Each is made once, so that ranking and completion share its functions.
final class Graphs {
    private let manifest: Manifest
    private let folder: URL
    private let sizes: MemoryEstimate.Sizes
    private let monitor: Monitor
    private var made: [String: any Graph] = [:]

    init(_ manifest: Manifest, in folder: URL, sizes: MemoryEstimate.Sizes, monitor: Monitor) {
        self.manifest = manifest
        self.folder = folder
        self.sizes = sizes
        self.monitor = monitor
    }

    func named(_ name: String) throws -> any Graph {
        if let graph = made[name] { return graph }
        func function(_ role: String) throws -> ModelFunction {
            guard let graph = manifest.graphs[name], let signature = graph.functions[role] else {
                throw VPackError.mismatch("the graph \(name)")
            }
            return ModelFunction(
                signature, in: ModelFile(graph, of: manifest, in: folder),
                workingBytes: sizes.total - (manifest.memory?.load ?? 0), monitor: monitor)
        }
        let graph: any Graph =
            switch name {
            case "rank": try RankGraph(main: function("main"), tokensPerCall: sizes.tokensPerCall)
            case "batch":
                // One row may be as long as the context, so smaller calls would not lower the peak.
                try BatchGraph(
                    prefix: function("prefix"), score: function("score"), logits: function("logits"),
                    tokensPerCall: max(sizes.tokensPerCall, manifest.contextLength))
            case "stateless": try StatelessGraph(main: function("main"))
            default: throw VPackError.mismatch("the graph \(name)")
            }
        made[name] = graph
        return graph
    }
}
