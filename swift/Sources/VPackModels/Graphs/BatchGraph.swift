/// Runs several rows in a call, over one cached context that they share.
struct BatchGraph: PredictingGraph {
    let prefix: ModelFunction
    let score: ModelFunction
    let logits: ModelFunction
    let tokensPerCall: Int

    var rows: Int { logits.limit("B") }

    func score(_ tails: [Ids], after context: Ids, cache: PrefixCache) throws -> [[Float]] {
        // The last token is read again in each row: the cache has its keys and values, but not what it predicts.
        cache.rewind(to: context.dropLast())
        let unread = Ids(context.dropLast().dropFirst(cache.ids.count))
        if !unread.isEmpty {
            try cache.append(
                unread, from: prefix.call(sizes: ["T": unread.count], ["input_ids": unread], prefix: cache))
        }
        var scores = [[Float]](repeating: [], count: tails.count)
        for group in calls(for: tails) {
            let length = group.reduce(0) { max($0, tails[$1].count) }
            let targets = group.map { tails[$0] + repeatElement(0, count: length - tails[$0].count) }
            let integers = [
                "input_ids": targets.flatMap { context.suffix(1) + $0.dropLast() }, "targets": Ids(targets.joined()),
            ]
            let values = try score.call(sizes: ["B": group.count, "T": length], integers, prefix: cache)[
                "target_logprobs"]
            for (row, tail) in group.enumerated() {
                scores[tail] = try Array(values.row(at: [row]).prefix(tails[tail].count))
            }
        }
        return scores
    }

    func advance(_ cache: PrefixCache, by ids: Ids) throws -> Prediction {
        let outputs = try step([Branch(ids: ids)], length: ids.count, from: cache)
        let prediction = try prediction(outputs, row: 0, length: ids.count, cache: cache)
        try cache.append(ids, from: outputs)
        return prediction
    }

    func grow(_ branches: [Branch], from cache: PrefixCache) throws -> [Prediction] {
        var found: [Int: Prediction] = [:]
        // The rows of a call all read the same number of tokens.
        let byLength = Dictionary(grouping: branches.indices) { branches[$0].ids.count - branches[$0].known.count }
        for (length, indices) in byLength.sorted(by: { $0.key < $1.key }) {
            for group in indices.groups(of: rows) {
                let outputs = try step(group.map { branches[$0] }, length: length, from: cache)
                for (row, index) in group.enumerated() {
                    found[index] = try prediction(outputs, row: row, length: length, cache: cache)
                }
            }
        }
        return branches.indices.compactMap { found[$0] }
    }

    /// Groups tails of similar lengths, which need the least padding. Long ones go in fewer rows, to bound the memory.
    private func calls(for tails: [Ids]) -> [[Int]] {
        var groups: [[Int]] = []
        for index in tails.indices.sorted(by: { tails[$0].count < tails[$1].count }) {
            let rows = min(score.limit("B"), tokensPerCall / tails[index].count)
            if let last = groups.last, last.count < rows {
                groups[groups.count - 1].append(index)
            } else {
                groups.append([index])
            }
        }
        return groups
    }

    private func step(_ branches: [Branch], length: Int, from cache: PrefixCache) throws -> Outputs {
        let slots = branches.reduce(1) { max($0, $1.known.count) }
        let own = try cache.makeKeyValues(rows: branches.count, slots: slots)
        for (row, branch) in branches.enumerated() {
            for (slot, token) in branch.known.enumerated() { try own.store(token, row: row, at: slot) }
        }
        let integers = [
            "input_ids": branches.flatMap { $0.ids.suffix(length) }, "position": branches.map(\.known.count),
        ]
        return try logits.call(
            sizes: ["B": branches.count, "T": length, "S": slots], integers, prefix: cache, own: own)
    }

    private func prediction(_ outputs: Outputs, row: Int, length: Int, cache: PrefixCache) throws -> Prediction {
        let last = try cache.makeKeyValues(slots: 1)
        try last.store(outputs, row: row, tokens: length - 1..<length, at: 0)
        return try Prediction(logits: outputs["logits"], at: [row], keyValues: last)
    }
}
