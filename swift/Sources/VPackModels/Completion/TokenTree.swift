/// What the model predicts after a text and after the paths from it, kept from one keystroke to the next.
final class TokenTree {
    private let graph: any PredictingGraph
    private let trunk: PrefixCache
    private let keptBytes: Int
    /// Each node is known by all its ids, so it outlasts its trunk. The one that was used longest ago goes first.
    private var nodes: [Ids: (prediction: Prediction, lastUse: Int)] = [:]
    private var clock = 0
    /// The keys and values along each path of this trunk that was asked for.
    private var paths: [Ids: [KeyValues]] = [:]

    init(graph: any PredictingGraph, trunk: PrefixCache, keptBytes: Int) {
        self.graph = graph
        self.trunk = trunk
        self.keptBytes = keptBytes
    }

    /// Makes these tokens the trunk. The model runs only on those that are not cached.
    func move(to ids: Ids) throws {
        paths = [:]
        trunk.rewind(to: ids)
        while trunk.ids.count < ids.count, let node = nodes[Ids(ids[...trunk.ids.count])] {
            try trunk.append(ids[trunk.ids.count], node.prediction.keyValues)
        }
        if trunk.ids.count < ids.count || nodes[ids] == nil {
            trunk.rewind(to: ids.dropLast())  // a KV cache has the last token's keys, but not what it predicts
            try keep(graph.advance(trunk, by: Ids(ids[trunk.ids.count...])), after: ids)
        }
    }

    /// Predicts the token after the trunk and a path. The path less its last token must have been asked for.
    ///
    /// `soon` lists such paths that may be next, likeliest first. If a call is needed, they fill its other rows.
    func logProbabilities(after path: Ids, soon: () -> [Ids]) throws -> [Float] {
        let ids = trunk.ids + path
        if nodes[ids] == nil {
            let others = (graph.rows > 1 ? soon() : []).filter { nodes[trunk.ids + $0] == nil }.prefix(graph.rows - 1)
            let branches = (others + [path]).map { Branch(ids: $0, known: paths[$0.dropLast()] ?? []) }
            for (branch, prediction) in try zip(branches, graph.grow(branches, from: trunk)) {
                keep(prediction, after: trunk.ids + branch.ids)
            }
        }
        guard let prediction = nodes[ids]?.prediction else { throw VPackError.mismatch("a call's rows") }
        keep(prediction, after: ids)
        if !path.isEmpty, let own = prediction.keyValues { paths[path] = paths[path.dropLast(), default: []] + [own] }
        return prediction.logProbabilities
    }

    /// Reads whole paths from the trunk, a call at a time, and keeps none of them.
    func map<Value>(_ paths: [Ids], _ value: (Ids, _ logProbabilities: [Float]) -> Value) throws -> [Ids: Value] {
        var found: [Ids: Value] = [:]
        for group in paths.sorted(by: { $0.count < $1.count }).groups(of: graph.rows) {
            for (path, prediction) in try zip(group, graph.grow(group.map { Branch(ids: $0) }, from: trunk)) {
                found[path] = value(path, prediction.logProbabilities)
            }
        }
        return found
    }

    private func keep(_ prediction: Prediction, after ids: Ids) {
        clock += 1
        nodes[ids] = (prediction, clock)
        while nodes.count > max(graph.rows, keptBytes / max(prediction.byteCount, 1)),
            let oldest = nodes.min(by: { $0.value.lastUse < $1.value.lastUse })
        {
            nodes[oldest.key] = nil
        }
    }
}
