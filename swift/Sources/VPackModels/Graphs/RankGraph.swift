/// Scores a whole list in one call, packed as a trie after the cached context. A longer list takes several.
struct RankGraph: ScoringGraph {
    let main: ModelFunction

    func score(_ tails: [Ids], after context: Ids, cache: PrefixCache) throws -> [[Float]] {
        let maxNodes = main.limit("N")
        let heads = tails.map { $0.count > maxNodes ? Ids($0.prefix(maxNodes)) : $0 }
        var waiting = heads.indices.sorted { heads[$0].lexicographicallyPrecedes(heads[$1]) }[...]
        var scores = [[Float]](repeating: [], count: tails.count)
        while let first = waiting.first {
            // The context's last token is a node of every call, since first tokens are scored on its row.
            cache.rewind(to: context.dropLast())
            let unread = context.dropFirst(cache.ids.count)
            let fits = unread.count + heads[first].count - 1 <= maxNodes
            var trie = PackedTrie(fits ? unread : unread.dropLast().prefix(maxNodes), start: cache.ids.count)
            var packed: [(tail: Int, targets: [Int])] = []
            while fits, let next = waiting.first, packed.isEmpty || trie.hasRoom(for: heads[next], in: main) {
                packed.append((waiting.removeFirst(), trie.add(heads[next])))
            }
            if !fits { _ = trie.add([0]) }  // this call only fills the cache, but needs one target

            let outputs = try main.call(sizes: trie.sizes, trie.inputs, prefix: cache)
            try cache.append(trie.context, from: outputs)
            let values = try outputs["target_logprobs"].row(at: [])
            guard values.count == trie.sizes["K"] else { throw VPackError.mismatch("the output target_logprobs") }
            for (tail, targets) in packed { scores[tail] = targets.map { values[$0] } }
        }
        for (index, tail) in tails.enumerated() where tail.count > maxNodes {
            scores[index] += try score([Ids(tail.dropFirst(maxNodes))], after: context + heads[index], cache: cache)
                .joined()
        }
        return scores
    }
}

/// The unread end of a context, and then the tails' tokens in depth-first order. One that only ends a tail is no node.
private struct PackedTrie {
    let context: ArraySlice<Int>
    private var ids: Ids
    private var positions: [Int]
    /// Nil while a node's subtree may still grow.
    private var subtreeEnds: [Int?]
    private var (targetRows, targets) = ([Int](), Ids())
    /// The last tail, the node before each of its tokens, and each token's place in `targets`.
    private var (previous, pathNodes, pathTargets) = (Ids(), [Int](), [Int]())

    init(_ context: ArraySlice<Int>, start: Int) {
        self.context = context
        ids = Ids(context)
        positions = Array(start..<start + context.count)
        subtreeEnds = context.map { _ in nil }
        pathNodes = [context.count - 1]
    }

    var sizes: [String: Int] { ["N": ids.count, "R": ids.count - root, "K": targets.count] }

    var inputs: [String: [Int]] {
        [
            "input_ids": ids, "positions": positions, "subtree_end": subtreeEnds.map { $0 ?? ids.count },
            "rows": Array(root..<ids.count), "target_rows": targetRows, "targets": targets,
        ]
    }

    func hasRoom(for tail: Ids, in function: ModelFunction) -> Bool {
        let shared = previous.commonLength(with: tail)
        return ids.count + tail.count - min(shared + 1, pathNodes.count, tail.count) <= function.limit("N")
            && targets.count + tail.count - shared <= function.limit("K")
    }

    /// Adds a tail, which must not sort before the last one. Returns where its scores will be.
    mutating func add(_ tail: Ids) -> [Int] {
        let shared = previous.commonLength(with: tail)
        while pathNodes.count > shared + 1 { subtreeEnds[pathNodes.removeLast()] = ids.count }
        while pathNodes.count < tail.count {
            ids.append(tail[pathNodes.count - 1])
            positions.append(positions[root] + pathNodes.count)
            subtreeEnds.append(nil)
            pathNodes.append(ids.count - 1)
        }
        pathTargets.removeLast(pathTargets.count - shared)
        for depth in shared..<tail.count {
            pathTargets.append(targets.count)
            targetRows.append(pathNodes[depth] - root)
            targets.append(tail[depth])
        }
        previous = tail
        return pathTargets
    }

    /// The context's last token, whose row is the first.
    private var root: Int { context.count - 1 }
}
