/// A language's own mistakes, by the key that was typed.
struct Slips {
    struct Confusion: Decodable {
        let typed: Text
        let meant: Text
        let cost: Int

        init(from decoder: any Decoder) throws {
            var parts = try decoder.unkeyedContainer()
            (typed, meant) = try (Text(parts.decode(String.self)), Text(parts.decode(String.self)))
            cost = try Int(parts.decode(UInt8.self))
        }
    }

    var neighbours: [Unicode.Scalar?: Text] = [:]
    /// Under nil are those where nothing was typed.
    var confusions: [Unicode.Scalar?: [Confusion]] = [:]
}

struct Match: Hashable {
    let text: Text
    /// Their cost, in nats.
    let mistakes: Double
}

/// The words that some keys could be meant for, by an A* search of a trie. Its costs are those of typos.py.
final class Typos {
    private static let (neighbour, otherKey, swap) = (44, 64, 36)
    private static let (missing, missingDouble, missingSpace) = (38, 24, 44)
    private static let (extra, extraDouble, extraNeighbour) = (58, 32, 48)
    private static let (firstKey, missingMark, extraMark, unfinished) = (12, 4, 48, 16)
    private static let (lone, beam, width, maxForms) = (40, 10 * Cost.unit, 50, 4)

    /// A mistake: how many typed keys it explains, and the keys that were meant.
    private typealias Move = (length: Int, meant: Text, cost: Int)

    private struct State: Comparable {
        /// The mistakes so far, plus the rarity of the commonest word that can still be reached.
        let estimate: Int
        /// Its last step. Later ones go first, so that ties are searched depth first.
        let step: Int
        let mistakes: Int
        /// How many typed keys it explains. One more than all of them means that its word is finished.
        let used: Int
        let node: Int
        /// Where the first of two words ended, or 0.
        let first: Int

        static func < (one: State, other: State) -> Bool {
            one.estimate != other.estimate ? one.estimate < other.estimate : one.step > other.step
        }
    }

    let keys: Text
    private let typed: Text
    private let words: Words
    private var moves: [[Move]] = []

    init(_ typed: Text, words: Words, slips: Slips) {
        (self.typed, self.words, keys) = (words.folded(typed), words, words.bare(typed))
        moves = (0...keys.count).map { moves(at: $0, slips) }
    }

    /// Finds the likeliest whole words, and pairs of words that lack their space. `ceiling` is in nats.
    func words(in trie: some WordTrie, most: Int, ceiling: Double) -> [Match] {
        var ceiling = max(ceiling * Double(Cost.unit), 0)
        if ceiling > Double(Self.lone) { ceiling = max(ceiling, Double(Self.otherKey + Self.firstKey)) }
        let limit = min(44 + 20 * Double(keys.count), 176, ceiling)
        return search(trie, most: most, limit: Int(limit), isWhole: true)
    }

    /// Finds the likeliest words that start with the keys. Three keys or more may hold one mistake.
    func completions(in trie: some WordTrie, most: Int, isExact: Bool = false) -> [Match] {
        search(trie, most: most, limit: isExact || keys.count < 3 ? 0 : Self.extra, isWhole: false)
    }

    private func moves(at: Int, _ slips: Slips) -> [Move] {
        let (key, before, after) = (keys[at...].first, keys[..<at].last, keys[at...].dropFirst().first)
        let confusions = slips.confusions[nil, default: []] + (key.flatMap { slips.confusions[$0] } ?? [])
        var found: [Move] = confusions.filter { keys[at...].starts(with: $0.typed) }
            .map { ($0.typed.count, $0.meant, $0.cost) }
        guard let key else { return found }
        let near = slips.neighbours[key] ?? []
        found += near.map { (1, [$0], Self.neighbour) }
        let isBeside = near.contains { $0 == before || $0 == after }
        found.append((1, [], key == before ? Self.extraDouble : isBeside ? Self.extraNeighbour : Self.extra))
        if let after, after != key { found.append((2, [after, key], Self.swap)) }
        return found
    }

    private func search(_ trie: some WordTrie, most: Int, limit: Int, isWhole: Bool) -> [Match] {
        if trie.isEmpty { return [] }
        let end = keys.count
        var heap = Heap([State(estimate: 0, step: 0, mistakes: 0, used: 0, node: 0, first: 0)])
        // The keys of all paths, each with the step before it. A step with no key only gives a state its turn.
        var steps: [(before: Int, key: Unicode.Scalar?)] = [(0, nil)]
        steps.reserveCapacity(limit > 0 ? 1024 : 0)
        var (seen, found) = (Set<Int>(), [Match]())
        var (bound, room) = (2 * Cost.noWord + limit, [Int](repeating: Self.width, count: end + 2))

        @inline(__always)
        func push(
            _ mistakes: Int, _ used: Int, _ node: Int?, _ meant: some Collection<Unicode.Scalar>, after step: Int,
            first: Int
        ) {
            guard let node, mistakes <= limit, room[used] > 0 else { return }
            let rarity =
                (used > end ? trie.cost(at: node) : trie.least(at: node)) + (first > 0 ? trie.cost(at: first) : 0)
            guard mistakes + rarity <= bound else { return }
            steps.append((step, meant.first))
            for key in meant.dropFirst() { steps.append((steps.count - 1, key)) }
            heap.push(
                State(
                    estimate: mistakes + rarity, step: steps.count - 1, mistakes: mistakes, used: used, node: node,
                    first: first))
        }

        func meantKeys(upTo last: Int) -> some Sequence<Unicode.Scalar> {
            sequence(first: last) { $0 > 0 ? steps[$0].before : nil }.lazy.compactMap { steps[$0].key }
        }

        while found.count < most, let state = heap.pop(), state.estimate <= bound {
            let (mistakes, used, node, step, first) = (state.mistakes, state.used, state.node, state.step, state.first)
            guard room[used] > 0, seen.insert((first << 28 | node) << 7 | used).inserted else { continue }
            if isWhole || used < end { room[used] -= 1 }  // past the keys, each state leads straight to a word
            if used > end {
                found += matches(
                    in: trie, meant: meantKeys(upTo: step).reversed(), mistakes: mistakes, isWhole: isWhole)
                bound = min(bound, state.estimate + Self.beam)
                continue
            }
            let slip = mistakes + (used == 0 && node == 0 ? Self.firstKey : 0)
            // No word under this node is commoner than the state's estimate allows.
            let spare = min(limit - slip, bound - state.estimate - (slip - mistakes))
            if used == end, !isWhole {
                trie.forEachChild(of: node) { push(mistakes, used, $1, CollectionOfOne($0), after: step, first: first) }
            } else {
                for move in moves[used] where move.cost <= spare && room[used + move.length] > 0 {
                    let node = trie.walk(move.meant, from: node)
                    push(slip + move.cost, used + move.length, node, move.meant, after: step, first: first)
                }
                if Self.missingDouble <= spare, room[used] > 0 || (used < end && Self.otherKey <= spare) {
                    let last = meantKeys(upTo: step).first { _ in true }
                    trie.forEachChild(of: node) { key, child in
                        let (meant, cost) = (CollectionOfOne(key), key == last ? Self.missingDouble : Self.missing)
                        push(slip + cost, used, child, meant, after: step, first: first)
                        if used < end { push(slip + Self.otherKey, used + 1, child, meant, after: step, first: first) }
                    }
                }
            }
            let isWord = trie.cost(at: node) != Cost.noWord
            if used < end {
                let key = keys[used]
                push(mistakes, used + 1, trie.child(of: node, key), CollectionOfOne(key), after: step, first: first)
                if isWord, isWhole, first == 0 {
                    push(mistakes + Self.missingSpace, used, 0, CollectionOfOne("\0"), after: step, first: node)
                }
            } else if isWord {
                push(mistakes, end + 1, node, EmptyCollection(), after: step, first: first)
            }
        }
        return found
    }

    /// Spells out the words with these keys. Marks and apostrophes are no keys, so they are compared here.
    private func matches(in trie: some WordTrie, meant: Text, mistakes: Int, isWhole: Bool) -> [Match] {
        let same = keys.commonLength(with: meant)
        let isLone =
            keys.dropFirst(same + (keys.count < meant.count ? 0 : 1))
            == meant.dropFirst(same + (meant.count < keys.count ? 0 : 1))
        let mistakes =
            mistakes - (isWhole && isLone && !meant.contains("\0") ? 2 * max(0, mistakes - Self.lone) / 3 : 0)
        let parts = meant.split(separator: "\0").map { trie.lookup(Text($0)).map(\.text) }
        let texts = parts.dropFirst().reduce(parts.first ?? []) { starts, ends in
            starts.flatMap { start in ends.map { start + [" "] + $0 } }
        }
        return texts.prefix(Self.maxForms).map { text in
            let folded = words.folded(text)
            var (lacking, extra) = (folded.filter(words.isOptional), 0)
            for mark in typed where words.isOptional(mark) {
                if let same = lacking.firstIndex(of: mark) { lacking.remove(at: same) } else { extra += 1 }
            }
            let lacksOne = !lacking.isEmpty || (mistakes == 0 && folded != typed)
            var cost = mistakes + Self.extraMark * extra
            if isWhole ? lacksOne : cost > 0 { cost += isWhole ? Self.missingMark : Self.unfinished }
            return Match(text: text, mistakes: Double(cost) / Double(Cost.unit))
        }
    }
}
