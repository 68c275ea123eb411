/// What the model predicts after a text and after the paths from it, kept from one keystroke to the next.
final class TokenTree {
    /// The most paths in a call. More are seldom needed, and each costs a product with the head.
    private static let pathsPerCall = 16

    /// The tokens that all paths continue.
    var trunk = Ids()

    private let graph: any Graph
    private let cache: PrefixCache
    private let capacity: Int
    /// Each node is known by all its ids, so it outlasts its trunk. The one that was used longest ago goes first.
    private var nodes: [Ids: (logProbabilities: [Float], lastUse: Int)] = [:]
    private var clock = 0

    init(graph: any Graph, cache: PrefixCache, capacity: Int) {
        self.graph = graph
        self.cache = cache
        self.capacity = max(capacity, Self.pathsPerCall)
    }

    /// Predicts the token after the trunk and a path.
    ///
    /// `soon` lists paths that may be next, likeliest first. If a call is needed, they fill it.
    func logProbabilities(after path: Ids, soon: () -> [Ids]) throws -> [Float] {
        if let known = nodes[trunk + path]?.logProbabilities { return keep(known, after: path) }
        let others = soon().filter { nodes[trunk + $0] == nil }
        let (own, found) = try predict(path, and: others)
        for other in others.reversed() { if let values = found[other] { keep(values, after: other) } }
        return keep(own, after: path)
    }

    /// Reads distinct paths, a call at a time, and keeps none of them.
    func map<Value>(_ paths: [Ids], _ value: (Ids, _ logProbabilities: [Float]) -> Value) throws -> [Ids: Value] {
        var (values, waiting) = ([Ids: Value](), paths.sorted { $0.count > $1.count })
        while let path = waiting.popLast() {
            let others = waiting.suffix(Self.pathsPerCall)
            for (path, found) in try predict(path, and: others.reversed()).all { values[path] = value(path, found) }
            waiting.replaceSubrange(others.indices, with: others.filter { values[$0] == nil })
        }
        return values
    }

    private func predict(_ path: Ids, and others: [Ids]) throws -> (own: [Float], all: [Ids: [Float]]) {
        let found = try graph.predict(
            path, and: Array(others.prefix(Self.pathsPerCall - 1)), after: trunk, cache: cache)
        guard let own = found[path] else { throw VPackError.mismatch("a call's rows") }
        return (own, found)
    }

    @discardableResult
    private func keep(_ values: [Float], after path: Ids) -> [Float] {
        clock += 1
        nodes[trunk + path] = (values, clock)
        if nodes.count > capacity, let oldest = nodes.min(by: { $0.value.lastUse < $1.value.lastUse }) {
            nodes[oldest.key] = nil
        }
        return values
    }
}
