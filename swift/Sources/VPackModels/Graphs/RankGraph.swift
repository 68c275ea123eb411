/// Reads many tails or paths in one call, packed as a trie after the cached context. What is too large takes several.
struct RankGraph: Graph {
    private let main: ModelFunction
    private let maxNodes: Int

    init(main: ModelFunction, tokensPerCall: Int) {
        self.main = main
        maxNodes = min(tokensPerCall, main.limit("N"))
    }

    func loadForRanking() throws { try main.load() }

    func score(_ tails: [Ids], after context: Ids, cache: PrefixCache) throws -> [[Float]] {
        let heads = tails.map { $0.count > maxNodes ? Ids($0.prefix(maxNodes)) : $0 }
        var waiting = heads.indices.sorted { heads[$0].lexicographicallyPrecedes(heads[$1]) }[...]
        var scores = [[Float]](repeating: [], count: tails.count)
        while let first = waiting.first {
            var trie = try trie(after: context, withRoomFor: heads[first].count - 1, cache: cache)
            var packed: [(tail: Int, targets: [Int])] = []
            while let next = waiting.first,
                packed.isEmpty || trie.hasRoom(for: heads[next], nodes: maxNodes, targets: main.limit("K"))
            {
                packed.append((waiting.removeFirst(), trie.add(tail: heads[next])))
            }
            let values = try call(trie, trie.scoring, cache: cache)["target_logprobs"].row(at: [])
            guard values.count == trie.scoring.targets.count else {
                throw VPackError.mismatch("the output target_logprobs")
            }
            for (tail, targets) in packed { scores[tail] = targets.map { values[$0] } }
        }
        for (index, tail) in tails.enumerated() where tail.count > maxNodes {
            scores[index] += try score([Ids(tail.dropFirst(maxNodes))], after: context + heads[index], cache: cache)
                .joined()
        }
        return scores
    }

    func predict(_ path: Ids, and others: [Ids], after context: Ids, cache: PrefixCache) throws -> [Ids: [Float]] {
        if path.count >= maxNodes {
            return try predict([], and: [], after: context + path, cache: cache)[[]].map { [path: $0] } ?? [:]
        }
        var trie = try trie(after: context, withRoomFor: path.count, cache: cache)
        // A call has one cache, so each path is read from its start. Paths are short, and share their nodes.
        var (nodes, paths) = (Set<ArraySlice<Int>>(), [Ids]())
        for path in [path] + others {
            let added = path.indices.map { path[...$0] }.filter { !nodes.contains($0) }
            guard trie.context.count + nodes.count + added.count <= maxNodes else { continue }
            nodes.formUnion(added)
            paths.append(path)
        }
        paths.sort { $0.lexicographicallyPrecedes($1) }
        let rows = paths.map { trie.add(path: $0) }
        let outputs = try call(trie, PackedTrie.Wanted(rows: rows), cache: cache)
        let totals = try outputs["logsumexp"].row(at: [])
        let found = try totals.enumerated().map { try outputs["logits"].logProbabilities(at: [$0], total: $1) }
        return Dictionary(zip(paths, found), uniquingKeysWith: { $1 })
    }

    /// Starts a trie with the context's unread end, after reading as much into the cache as the room requires.
    private func trie(after context: Ids, withRoomFor nodes: Int, cache: PrefixCache) throws -> PackedTrie {
        // The last token is a node of every call: the cache has its keys and values, but not what it predicts.
        cache.rewind(to: context.dropLast())
        while context.count - cache.ids.count + nodes > maxNodes {
            let part = context.dropLast().dropFirst(cache.ids.count).prefix(maxNodes)
            _ = try call(PackedTrie(part, start: cache.ids.count), PackedTrie.Wanted(rows: [0]), cache: cache)
        }
        return PackedTrie(context.dropFirst(cache.ids.count), start: cache.ids.count)
    }

    private func call(_ trie: PackedTrie, _ wanted: PackedTrie.Wanted, cache: PrefixCache) throws -> Outputs {
        let outputs = try main.call(
            sizes: ["N": trie.ids.count, "R": wanted.rows.count, "K": wanted.targets.count], trie.inputs(wanted),
            prefix: cache)
        try cache.append(trie.context, from: outputs)
        return outputs
    }
}
