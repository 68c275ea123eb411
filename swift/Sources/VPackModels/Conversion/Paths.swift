/// One text, however it is split into words. The rest is of its cheapest split.
final class Path {
    var text: Text { kept ?? (parent?.text ?? []) + word.text }
    /// Only a path that others may follow keeps its text and its tokens.
    fileprivate var kept: Text?
    let parent: Path?
    let word: Word
    /// In nats, by the right class of its last word. They are weighted already.
    fileprivate var costs: [(right: Int, cost: Double)] = []
    /// With the context's.
    fileprivate var ids = Ids()
    /// The log-probability of each start of `ids`, as far as it is known.
    fileprivate var sums: [Double] = []
    /// The last characters that `ids` spell, and their tokens if they stand alone, once a word follows.
    fileprivate var recent = Text()
    fileprivate var recentIds: Ids?
    fileprivate var logProbability = 0.0
    fileprivate(set) var score = 0.0

    fileprivate init(_ text: Text, parent: Path? = nil, word: Word = Word()) {
        (kept, self.parent, self.word) = (text, parent, word)
    }

    var words: [Word] { sequence(first: self, next: \.parent).dropLast().map(\.word).reversed() }
}

/// The best texts that end at each column of a lattice. paths.py explains the search and its constants.
final class Paths {
    static let (beam, maxTexts, maxNodes) = (8, 40, 56)
    private static let (hopeless, lag, lookBack) = (14.0, 10, 6)

    let context: Text
    /// Each is sorted, the best first.
    private(set) var columns: [[Path]] = []
    private var beams: [[Path]] = []
    private let readings: Readings
    private let known: KnownWords
    private let scorer: Scorer
    private let start: Ids
    /// The model's share of a score. At 0 it is never called.
    private let weight: Double

    init(readings: Readings, known: KnownWords, scorer: Scorer, weight: Double, context: Text) throws {
        (self.readings, self.known, self.scorer, self.weight, self.context) = (readings, known, scorer, weight, context)
        start = try scorer.encoder.opening()
        columns = try [[root()]]
        beams = columns
    }

    /// Follows a lattice, whose first `kept` columns have not changed.
    func extend(kept: Int, to lattice: Lattice) throws {
        (columns, beams) = (Array(columns.prefix(max(kept, 1))), Array(beams.prefix(max(kept, 1))))
        let last = lattice.ending.count - 2
        while case let at = columns.count, at <= last + 1 {
            // The unfinished words do not follow the last column's, so they share its call, and get a third of it.
            let isShared = !lattice.ending[last].isEmpty && !lattice.ending[last + 1].isEmpty
            let found = (at...at + (at == last ? 1 : 0)).map {
                proposed(lattice.words(at: $0), isShared && $0 > last ? 3 : 1)
            }
            if weight > 0 { try score(Array(found.joined()), column: min(at, last)) }
            for paths in found.map({ $0.sorted { $0.score > $1.score } }) {
                var beam: [Path] = []
                for path in paths {
                    if beam.count < Self.beam, isAllowed(path) {
                        beam.append(path)
                    } else {
                        (path.kept, path.ids, path.sums, path.recent) = (nil, [], [], [])
                    }
                }
                columns.append(paths)
                beams.append(beam)
            }
        }
    }

    /// Scores a path as a whole text.
    func finalScore(of path: Path) -> Double {
        let costs = path.costs.lazy.map { $0.cost + (1 - self.weight) * self.readings.connection($0.right, 0) }
        return weight * path.logProbability - (costs.min() ?? 0)
    }

    /// What is written as it was typed is never blocked.
    func isAllowed(_ path: Path) -> Bool {
        guard let parent = path.parent, path.word.origin <= .user else { return true }
        known.move(to: parent.text, typed: [])
        return !known.isBlocked(path.word.text)
    }

    private func root() throws -> Path {
        let (root, encoder) = (Path([]), scorer.encoder)
        root.costs = [(Classes.edge.right, 0)]
        guard weight > 0 else { return root }
        let (text, encoding) = encoder.readableEnd(of: context)
        let ids = encoding.ids.dropFirst(encoder.dropped(over: encoding.ids.count - encoder.contextLength / 2))
        (root.ids, root.recent) = (start + ids, text.suffix(Self.lookBack))
        let shared = max(start.count, root.ids.count - min(Self.lookBack, encoder.rules.cutTokens))
        root.sums = Array(repeating: 0, count: shared + 1)
        guard !ids.isEmpty else { return root }
        root.sums.appendSums(of: try scorer.score([Ids(root.ids[shared...])], after: Ids(root.ids[..<shared]))[0][...])
        return root
    }

    /// Adds the words to the paths before them, and keeps the most promising texts that fit in a call.
    private func proposed(_ words: [Word], _ divisor: Int) -> [Path] {
        typealias Step = (guess: Double, cost: Double, parent: Int, word: Int)
        var joins: [Int: [Step]] = [:]
        // Until the model has scored a word, it is taken to agree with the dictionary.
        func joined(_ word: Word) -> [Step] {
            let key = word.classes.left << 16 | word.start
            if let found = joins[key] { return found }
            let found = beams[word.start].enumerated().map { index, path -> Step in
                var least = (guess: Double.infinity, cost: Double.infinity)
                for (right, cost) in path.costs {
                    let connection = readings.connection(right, word.classes.left)
                    let own = (cost + connection, cost + (1 - weight) * connection)
                    if own < least { least = own }
                }
                return (least.guess - weight * path.logProbability, least.cost, index, 0)
            }.sorted { $0.guess < $1.guess }
            joins[key] = found
            return found
        }
        let own = words.map { $0.cost + $0.spelling - $0.boost }
        let best = words.indices.compactMap { at in joined(words[at]).first.map { (guess: $0.guess + own[at], at: at) }
        }
        let steps = best.sorted { $0.guess < $1.guess }.prefix(2 * Self.maxTexts).flatMap { _, at in
            joined(words[at]).filter { words[at].mayFollow(beams[words[at].start][$0.parent].word) }.map {
                ($0.guess + own[at], $0.cost + own[at] - weight * words[at].cost, $0.parent, at) as Step
            }
        }.sorted { $0.guess < $1.guess }

        var paths: [Path] = []
        for (guess, cost, index, at) in steps.prefix(4 * Self.maxTexts) {
            let (word, parent) = (words[at], beams[words[at].start][index])
            let text = parent.text + word.text
            var found = paths.first { $0.text.count == text.count && $0.text.reversed().elementsEqual(text.reversed()) }
            if found == nil, paths.count < Self.maxTexts / divisor,
                paths.count <= Self.beam || guess <= steps[0].guess + Self.hopeless
            {
                paths.append(Path(text, parent: parent, word: word))
                found = paths.last
                found?.score = -guess
            }
            guard let path = found else { continue }
            if let same = path.costs.firstIndex(where: { $0.right == word.classes.right }) {
                path.costs[same].cost = min(path.costs[same].cost, cost)
            } else {
                path.costs.append((word.classes.right, cost))
            }
        }
        return weight > 0 ? fitting(paths, divisor) : paths
    }

    private func fitting(_ paths: [Path], _ divisor: Int) -> [Path] {
        let scored = paths.map(tokenize)
        guard let best = paths.first else { return [] }
        let floor = min(scored[0], best.ids.count - Self.lag)
        let shared = zip(paths, scored).map { min($1, $0.ids.commonLength(with: best.ids)) }
        let trunk = shared.filter { $0 >= floor }.min() ?? 0
        var call = Call(maxPaths: Self.maxTexts, maxNodes: Self.maxNodes / divisor)
        return zip(paths, shared).filter { path, own in
            own >= floor && call.takes(path.ids.dropLast().dropFirst(trunk), isNeeded: path === best)
        }.map(\.0)
    }

    /// Gives a path its tokens, and returns how many of them its parent has scored.
    private func tokenize(_ path: Path) -> Int {
        let (parent, tokenizer) = (path.parent ?? path, scorer.encoder.tokenizer)
        let before = parent.recentIds ?? tokenizer.encoding(of: parent.recent).ids
        parent.recentIds = before
        var text = parent.recent + path.word.text
        var after = tokenizer.encoding(of: text)
        var shared = before.commonLength(with: after.ids)
        var kept = parent.ids.count - (before.count - shared)
        if kept < start.count || parent.ids[kept...] != before[shared...] {  // `recent` starts within a token
            (text, kept, shared) = (path.word.text, parent.ids.count, 0)
            after = tokenizer.encoding(of: text)
        }
        (path.ids, path.recent) = (Ids(parent.ids[..<kept] + after.ids[shared...]), text.suffix(Self.lookBack))
        // The model reads on as if it were not there.
        if !after.lost.isEmpty { (path.ids, path.recent, kept) = (parent.ids, parent.recent, parent.ids.count) }
        path.sums = Array(parent.sums[...kept])
        return kept
    }

    private func score(_ paths: [Path], column: Int) throws {
        let encoder = scorer.encoder
        // A long text loses its start in steps. Where depends on an earlier column, which every way of typing has.
        let length = beams[..<column].last { !$0.isEmpty }?[0].ids.count ?? 0
        let cut = start.count + encoder.dropped(over: length + encoder.rules.cutTokens - encoder.contextLength)
        let room = encoder.contextLength + 1 + cut - start.count
        let unread = paths.filter { cut < $0.sums.count && $0.sums.count <= $0.ids.count && $0.ids.count <= room }
        if let first = unread.first {
            let shared = max(
                cut, unread.map { min($0.ids.commonLength(with: first.ids), $0.sums.count - 1) }.min() ?? 0)
            let found = try scorer.score(unread.map { Ids($0.ids[shared...]) }, after: start + first.ids[cut..<shared])
            for (path, values) in zip(unread, found) {
                path.sums.appendSums(of: values[(path.sums.count - 1 - shared)...])
            }
        }
        for path in paths {
            let (parent, total) = (path.parent ?? path, path.sums.last ?? 0)
            var gain = total - (parent.sums.last ?? 0)
            if path.sums.count <= path.ids.count || path.ids == parent.ids {  // the model could not read it
                gain = -path.word.cost - Self.hopeless
                path.sums += repeatElement(total, count: path.ids.count + 1 - path.sums.count)
            }
            if path.word.origin == .user { gain = max(gain, -path.word.cost) }  // it has never seen that
            path.logProbability = parent.logProbability + gain
            path.score = weight * path.logProbability - (path.costs.lazy.map(\.cost).min() ?? 0)
        }
    }
}

extension [Double] {
    fileprivate mutating func appendSums(of values: ArraySlice<Float>) {
        for value in values { append((last ?? 0) + Double(value)) }
    }
}
