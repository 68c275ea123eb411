/// A best-first search. Paths are taken one at a time, in an order that neither the cache nor a call's size can change.
final class Search {
    /// Groups paths with comparable costs. Loose spellings are many, so they are counted apart, and cannot crowd out
    /// the word as it was typed.
    struct Stage: Hashable {
        /// Negative while typed text is left to spell, then the token count.
        let step: Int
        let isLoose: Bool
    }

    struct Path: Comparable {
        /// Minus the log-probability. It only grows along a path, so the first words to finish are the likeliest.
        let cost: Double
        let isOpen: Bool
        let ids: Ids
        let draft: Draft

        var stage: Stage {
            let step = draft.owed.isEmpty ? ids.count : draft.partial.count - 4 * draft.owed.count
            return Stage(step: step, isLoose: draft.isLoose)
        }

        func suggestion(at cursor: Cursor) -> Text {
            let recased = draft.lacksCapital ? cursor.vocabulary.words.casing?.recased : nil
            return cursor.typed.suggestion(draft.word, cost: cost - (recased ?? 0))
        }

        static func < (first: Path, second: Path) -> Bool {
            if first.cost != second.cost { return first.cost < second.cost }
            if first.isOpen != second.isOpen { return second.isOpen }
            // What was typed wins a tie.
            if first.draft.isLoose != second.draft.isLoose { return second.draft.isLoose }
            return first.ids.lexicographicallyPrecedes(second.ids)
        }

        static func == (first: Path, second: Path) -> Bool { (first.isOpen, first.ids) == (second.isOpen, second.ids) }
    }

    private let tree: TokenTree
    private let cursor: Cursor
    private let count: Int
    /// The most tokens in a path, and the most paths of one stage that are read.
    private let depth: Int
    private let width: Int
    /// In nats: how far a path within the typed letters may fall behind another that has spelled as many of them.
    private let margin: Double

    private var queue = Heap<Path>()
    /// For each stage, how many paths were read, and the cost of the first.
    private var stages: [Stage: (read: Int, cheapest: Double)] = [:]
    private var foundWords = Set<Text>()

    init(tree: TokenTree, cursor: Cursor, count: Int, depth: Int, width: Int, margin: Double) {
        self.tree = tree
        self.cursor = cursor
        self.count = count
        self.depth = depth
        self.width = width
        self.margin = margin
    }

    func run() throws -> [Path] {
        var found: [Path] = []
        queue.push(Path(cost: 0, isOpen: true, ids: [], draft: cursor.start))
        while found.count < count, let path = queue.pop() {
            if !path.isOpen {
                if foundWords.insert(word(of: path)).inserted { found.append(path) }
            } else if mayRead(path) {
                stages[path.stage, default: (0, path.cost)].read += 1
                try expand(path, tree.logProbabilities(after: path.ids, soon: soon))
            }
        }
        return found
    }

    /// The form in which suggestions of the same word are equal.
    private func word(of path: Path) -> Text {
        let (words, text) = (cursor.vocabulary.words, path.suggestion(at: cursor))
        return words.folded(words.casing?.lower.applied(to: text) ?? text).removingSuffix(["'"])
    }

    private func mayRead(_ path: Path) -> Bool {
        let stage = path.stage
        guard path.ids.count <= depth, stages[stage]?.read ?? 0 < width else { return false }
        // Without this, a rare word is reached only after every likelier way to spell a part of it.
        return stages.allSatisfy { other, seen in
            let isAhead = stage.step <= other.step && other.step < 0 && (stage.isLoose || !other.isLoose)
            return !isAhead || path.cost <= seen.cheapest + margin
        }
    }

    /// Ends the path's word here, and continues it with the likeliest tokens that fit.
    private func expand(_ path: Path, _ values: [Float]) {
        let draft = path.draft
        if !draft.word.isEmpty, draft.owed.isEmpty {
            let end = cursor.vocabulary.endLogProbability(of: draft.word, partial: draft.partial, values)
            if end.isFinite {
                queue.push(Path(cost: path.cost - min(end, 0), isOpen: false, ids: path.ids, draft: draft))
            }
        }
        var (choices, taken) = (LikeliestFirst(cursor.nextTokens(after: draft), values), 0)
        while taken < width, let choice = choices.next() {
            guard let longer = cursor.extended(draft, by: Int(choice.token)) else { continue }
            let isRecased = longer.lacksCapital && !draft.lacksCapital
            let cost = path.cost + Double(choice.cost) + (isRecased ? cursor.vocabulary.words.casing?.recased ?? 0 : 0)
            queue.push(Path(cost: cost, isOpen: !longer.isOver, ids: path.ids + [Int(choice.token)], draft: longer))
            if draft.isLoose || !longer.isLoose { taken += 1 }
        }
    }

    /// Lists the open paths that could still beat the finished words, likeliest first.
    private func soon() -> [Ids] {
        var (rest, words, open) = (queue, foundWords, [Ids]())
        while words.count < count, let path = rest.pop() {
            if !path.isOpen { words.insert(word(of: path)) } else if mayRead(path) { open.append(path.ids) }
        }
        return open
    }
}
