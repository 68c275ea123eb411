/// Reads the whole sequence in every call.
struct StatelessGraph: Graph {
    let main: ModelFunction

    func loadForRanking() throws { try main.load() }

    func score(_ tails: [Ids], after context: Ids, cache: PrefixCache) throws -> [[Float]] {
        // For each start of a tail, the tokens that follow it. A call for a long tail serves all of its starts.
        var wanted: [ArraySlice<Int>: Set<Int>] = [:]
        for tail in tails {
            for (depth, token) in tail.enumerated() { wanted[tail[..<depth], default: []].insert(token) }
        }
        var found: [ArraySlice<Int>: [Int: Float]] = [:]
        for tail in tails.sorted(by: { $0.count > $1.count }) where found[tail.dropLast()] == nil {
            let logits = try logits(context + tail.dropLast())
            for depth in tail.indices where found[tail[..<depth]] == nil {
                found[tail[..<depth]] = try logits.withRow(at: [0, context.count - 1 + depth]) { row in
                    let (total, tokens) = (
                        logSumExp(row), wanted[tail[..<depth], default: []].filter(row.indices.contains)
                    )
                    return Dictionary(uniqueKeysWithValues: tokens.map { ($0, Float(Double(row[$0]) - total)) })
                }
            }
        }
        return tails.map { tail in tail.indices.map { found[tail[..<$0]]?[tail[$0]] ?? .nan } }
    }

    func predict(_ path: Ids, and others: [Ids], after context: Ids, cache: PrefixCache) throws -> [Ids: [Float]] {
        try [path: logits(context + path).logProbabilities(at: [0, context.count + path.count - 1])]
    }

    private func logits(_ ids: Ids) throws -> Output {
        try main.call(sizes: ["T": ids.count], ["input_ids": ids])["logits"]
    }
}
