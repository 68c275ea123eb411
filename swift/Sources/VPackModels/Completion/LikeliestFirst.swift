/// Gives tokens from the likeliest down, with ties to the lower id.
///
/// Few of thousands are ever read, so a sample sets a bar, and those under it are ordered only if it comes to them.
struct LikeliestFirst: IteratorProtocol {
    struct Choice: Comparable {
        let cost: Float
        let token: Int32

        static func < (first: Choice, second: Choice) -> Bool {
            (first.cost, first.token) < (second.cost, second.token)
        }
    }

    /// One token in this many is sampled, and about this many times `sampledAbove` are over the bar.
    private static let (step, sampledAbove) = (32, 4)
    private let tokens: [Int32]
    private let values: [Float]
    private var heap = Heap<Choice>()
    /// Nil once all tokens are in the heap.
    private var bar: Float?

    init(_ tokens: [Int32], _ logProbabilities: [Float]) {
        (self.tokens, values) = (tokens, logProbabilities)
        var sample = Heap(choices(step: Self.step) { _ in true })
        let bar = (0..<Self.sampledAbove).map { _ in sample.pop() }.last??.cost ?? .infinity
        (heap, self.bar) = (Heap(choices { $0 <= bar }), bar)
    }

    mutating func next() -> Choice? {
        if heap.elements.isEmpty, let bar { (heap, self.bar) = (Heap(choices { $0 > bar }), nil) }
        return heap.pop()
    }

    private func choices(step: Int = 1, costing isWanted: (Float) -> Bool) -> [Choice] {
        var found: [Choice] = []
        for place in stride(from: 0, to: tokens.count, by: step) where values.indices.contains(Int(tokens[place])) {
            let cost = -values[Int(tokens[place])]
            if isWanted(cost) { found.append(Choice(cost: cost, token: tokens[place])) }
        }
        return found
    }
}
