/// The words that the model spells by itself, by a best-first search of its tokens.
///
/// Paths are taken one at a time, in an order that neither the cache nor a call's size can change.
final class Speller {
    /// In nats: with a word list, how far a suggestion may be behind the best one.
    static let hopeless = 7.5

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
    private let known: KnownWords
    private let count: Int
    /// The most paths of one stage that are read.
    private let width: Int
    /// In nats: how far a path within the typed letters may fall behind another that has spelled as many of them.
    private let margin: Double

    /// Paths that cost more are left.
    private var ceiling: Double
    private var queue = Heap<Path>()
    /// For each stage, how many paths were read, and the cost of the first.
    private var stages: [Stage: (read: Int, cheapest: Double)] = [:]
    private var foundWords = Set<Text>()

    init(tree: TokenTree, cursor: Cursor, known: KnownWords, limits: Manifest.Completion, count: Int, ceiling: Double) {
        (self.tree, self.cursor, self.known, self.count, self.ceiling) = (tree, cursor, known, count, ceiling)
        (width, margin) = (max(limits.width, 2 * count), limits.margin)
    }

    func run() throws -> [Path] {
        var found: [Path] = []
        queue.push(Path(cost: 0, isOpen: true, ids: [], draft: cursor.start))
        while found.count < count, let path = queue.pop(), path.cost <= ceiling {
            if !path.isOpen {
                if known.isBlocked(path.draft.word) { continue }
                if foundWords.insert(word(of: path)).inserted { found.append(path) }
                if known.list != nil { ceiling = min(ceiling, path.cost + Self.hopeless) }
            } else if mayRead(path) {
                stages[path.stage, default: (0, path.cost)].read += 1
                try expand(path, tree.logProbabilities(after: path.ids, soon: soon))
            }
        }
        return found
    }

    private func word(of path: Path) -> Text { cursor.typed.identity(of: path.suggestion(at: cursor)) }

    private func mayRead(_ path: Path) -> Bool {
        let stage = path.stage
        guard path.ids.count <= cursor.room, stages[stage]?.read ?? 0 < width else { return false }
        // Without this, a rare word is reached only after every likelier way to spell a part of it.
        return stages.allSatisfy { other, seen in
            let isAhead = stage.step <= other.step && other.step < 0 && (stage.isLoose || !other.isLoose)
            return !isAhead || path.cost <= seen.cheapest + margin
        }
    }

    /// Ends the path's word here, and continues it with the likeliest tokens that fit.
    private func expand(_ path: Path, _ values: [Float]) {
        func unlisted(_ word: Text, isWhole: Bool) -> Double {
            word.isEmpty || known.list == nil ? 0 : known.unlistedCost(of: cursor.typed.stem + word, isWhole: isWhole)
        }
        let (draft, paid) = (path.draft, path.cost - unlisted(path.draft.word, isWhole: false))
        if !draft.word.isEmpty, draft.owed.isEmpty, case let cost = paid + unlisted(draft.word, isWhole: true),
            cost.isFinite
        {
            let end = cursor.vocabulary.endLogProbability(of: draft.word, partial: draft.partial, values)
            if end.isFinite { queue.push(Path(cost: cost - min(end, 0), isOpen: false, ids: path.ids, draft: draft)) }
        }
        var (choices, taken) = (LikeliestFirst(cursor.nextTokens(after: draft), values), 0)
        while taken < width, let choice = choices.next(), paid + Double(choice.cost) <= ceiling {
            guard let longer = cursor.extended(draft, by: Int(choice.token)) else { continue }
            let isRecased = longer.lacksCapital && !draft.lacksCapital
            var cost = paid + Double(choice.cost) + (isRecased ? cursor.vocabulary.words.casing?.recased ?? 0 : 0)
            cost += unlisted(longer.word, isWhole: longer.isOver)
            if cost.isFinite {
                queue.push(Path(cost: cost, isOpen: !longer.isOver, ids: path.ids + [Int(choice.token)], draft: longer))
            }
            if draft.isLoose || !longer.isLoose { taken += 1 }
        }
    }

    /// Lists the open paths that could still beat the finished words, likeliest first.
    private func soon() -> [Ids] {
        var (rest, words, open) = (queue, foundWords, [Ids]())
        while words.count < count, let path = rest.pop(), path.cost <= ceiling {
            if !path.isOpen { words.insert(word(of: path)) } else if mayRead(path) { open.append(path.ids) }
        }
        return open
    }
}
