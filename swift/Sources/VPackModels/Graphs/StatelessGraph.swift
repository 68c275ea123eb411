/// Reads the whole sequence in every call.
struct StatelessGraph: PredictingGraph {
    let main: ModelFunction

    var rows: Int { 1 }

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

    func advance(_ cache: PrefixCache, by ids: Ids) throws -> Prediction {
        let prediction = try predict(cache.ids + ids)
        for token in ids { try cache.append(token, nil) }
        return prediction
    }

    func grow(_ branches: [Branch], from cache: PrefixCache) throws -> [Prediction] {
        try branches.map { try predict(cache.ids + $0.ids) }
    }

    private func predict(_ ids: Ids) throws -> Prediction {
        try Prediction(logits: logits(ids), at: [0, ids.count - 1])
    }

    private func logits(_ ids: Ids) throws -> Output {
        try main.call(sizes: ["T": ids.count], ["input_ids": ids])["logits"]
    }
}
