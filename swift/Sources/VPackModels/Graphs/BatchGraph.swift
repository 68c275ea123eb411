/// Runs several rows in a call, over one cached context that they share.
struct BatchGraph: Graph {
    let prefix: ModelFunction
    let score: ModelFunction
    let logits: ModelFunction
    let tokensPerCall: Int

    func loadForRanking() throws {
        try score.load()
        try prefix.load()
    }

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

    func predict(_ path: Ids, and others: [Ids], after context: Ids, cache: PrefixCache) throws -> [Ids: [Float]] {
        cache.rewind(to: context.dropLast(path.isEmpty ? 1 : 0))
        let unread = Ids(context.dropFirst(cache.ids.count))
        let length = unread.count + path.count
        // The rows of a call all read the same number of tokens, and none has a cache of its own.
        let room = min(logits.limit("B"), tokensPerCall / length)
        let rows = [path] + others.filter { $0.count == path.count }.prefix(max(room - 1, 0))
        let outputs = try logits.call(
            sizes: ["B": rows.count, "T": length, "S": 1],
            ["input_ids": rows.flatMap { unread + $0 }, "position": rows.map { _ in 0 }], prefix: cache,
            own: cache.makeKeyValues(rows: rows.count, slots: 1))
        try cache.append(unread, from: outputs)
        return try Dictionary(
            zip(rows, rows.indices.map { try outputs["logits"].logProbabilities(at: [$0]) }), uniquingKeysWith: { $1 })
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
}
