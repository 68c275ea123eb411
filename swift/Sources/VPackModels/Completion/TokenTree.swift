/// What the model predicts after a text and after the paths from it, kept from one keystroke to the next.
final class TokenTree {
    /// The most paths that fill a call on a guess. More are seldom needed, and each costs a product with the head.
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
        let (own, found) = try predict(path, and: Array(others.prefix(Self.pathsPerCall - 1)))
        for other in others.reversed() { if let values = found[other] { keep(values, after: other) } }
        return keep(own, after: path)
    }

    /// Predicts the token after each of some distinct paths, in as few calls as the graph and the cache's size allow.
    func read(_ paths: [Ids], _ use: (Ids, _ logProbabilities: [Float]) -> Void) throws {
        var waiting: [Ids] = []
        for path in paths {
            if let known = nodes[trunk + path] {
                use(path, keep(known.logProbabilities, after: path))
            } else {
                waiting.append(path)
            }
        }
        while let path = waiting.first {
            let found = try predict(path, and: Array(waiting.prefix(capacity).dropFirst())).all
            for path in waiting { if let values = found[path] { use(path, keep(values, after: path)) } }
            waiting.removeAll { found[$0] != nil }
        }
    }

    private func predict(_ path: Ids, and others: [Ids]) throws -> (own: [Float], all: [Ids: [Float]]) {
        let found = try graph.predict(path, and: others, after: trunk, cache: cache)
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
