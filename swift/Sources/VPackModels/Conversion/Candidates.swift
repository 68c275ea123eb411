import Foundation

/// A text for a reading, or for its start.
public struct Conversion: Sendable, Equatable {
    public let text: String
    /// How many of the typed code points it stands for.
    public let used: Int
    /// The others, which are still to convert once it is committed.
    public let rest: String
    /// As the dictionary has it, for `UserWords.learn`.
    public let reading: String
    /// Nil unless it is one of the search's best sentences.
    public let score: Double?
}

/// Sentences and words for the whole reading, its own forms, and then words for its start. candidates.py explains more.
struct Candidates {
    typealias Sentences = [(path: Path, score: Double)]

    private static let (beforeLiterals, farBehind, near, slack) = (5, 10.0, 3.0, 1.0)

    private let (typed, lattice, paths, known): (Text, Lattice, Paths, KnownWords)
    private let after: [Double]

    init(_ typed: Text, lattice: Lattice, paths: Paths, known: KnownWords) {
        (self.typed, self.lattice, self.paths, self.known) = (typed, lattice, paths, known)
        after = lattice.edges.costsAfter(length: typed.count)
    }

    /// The best paths through all the keys, best first.
    var sentences: Sentences {
        let scored = paths.columns[typed.count...].joined().map { (path: $0, score: paths.finalScore(of: $0)) }
        var best = Sentences()
        for (path, score) in scored.sorted(by: { $0.score > $1.score }) {
            if best.count == Paths.beam || score < (best.first?.score ?? score) - Self.farBehind { break }
            if !best.contains(where: { $0.path.text == path.text }), paths.isAllowed(path) {
                best.append((path, score))
            }
        }
        return best
    }

    /// Whether the keys are typed in full, but for the last syllable.
    var isWithinSyllable: Bool { way.last?.rule.kind == .unfinished && !way.contains { $0.rule.kind == .initial } }

    private var way: [Edge] { lattice.edges.cheapestWay(length: typed.count) }

    /// The reading in each script, and as it was typed.
    var literals: [Text] {
        let (edges, scripts) = (way, lattice.readings.syllables.scripts)
        return scripts.map { script in edges.flatMap { script.text(of: $0) ?? scripts[0].text(of: $0) ?? $0.keys } } + [
            typed
        ]
    }

    /// Words for the start get a third of the places, and any that are left.
    func first(_ count: Int, with sentences: Sentences) -> [Conversion] {
        var parts = Distinct(most: count)
        let words = sentences.first?.path.words ?? []
        // First comes the best sentence's first word, then the others of its length, and then the longest.
        let lead = words.prefix(max(1, words.prefix { $0.origin == .keys }.count))
        let own = words.dropFirst(lead.count).first?.start
        if let own { parts.add(lead.flatMap(\.text)) { conversion(lead, used: own) } }
        for used in [own].compactMap(\.self) + (1..<typed.count).reversed().filter({ $0 != own }) {
            addWords(using: used, to: &parts)
        }

        var wholes = Distinct(most: count - min(parts.found.count, (count + 1) / 3))
        func add(_ text: Text, else make: () -> Conversion) {
            let sentence = sentences.first { $0.path.text == text }
            wholes.add(text) {
                sentence.map { conversion($0.path.words[...], used: typed.count, score: $0.score) } ?? make()
            }
        }
        for word in self.words(using: typed.count, onlyPicked: true) where !known.isBlocked(word.text) {
            add(word.text) { conversion([word], used: typed.count) }
        }
        let texts = sentences.map(\.path.text)
        for text in shortcuts + Array(texts.prefix(Self.beforeLiterals)) + literals + texts {
            add(text) { Conversion(text: text.string, used: typed.count, rest: "", reading: typed.string, score: nil) }
        }
        addWords(using: typed.count, to: &wholes)
        return Array((wholes.found + parts.found).prefix(count))
    }

    private var shortcuts: [Text] {
        known.move(to: [], typed: [])
        return lattice.shortcuts[typed, default: [:]].filter { !known.isBlocked($0.key) }
            .sorted { $0.value == $1.value ? $0.key.lexicographicallyPrecedes($1.key) : $0.value > $1.value }.map(\.key)
    }

    private func addWords(using used: Int, to list: inout Distinct) {
        if list.isFull { return }
        for word in words(using: used) where !list.isFull && !known.isBlocked(word.text) {
            list.add(word.text) { conversion([word], used: used) }
        }
    }

    /// Lists the words for so many keys: the user's, then those that were scored, and then the commonest.
    private func words(using used: Int, onlyPicked: Bool = false) -> [Word] {
        let columns = used...(used == typed.count ? used + 1 : used)
        // A word for all the keys leaves no rest that could suffer, so it may be listed however it reads them.
        let most = used == typed.count && !onlyPicked ? .infinity : after[0] + Self.slack
        let words = columns.flatMap(lattice.firstWords)
            .filter { $0.spelling + after[used] <= most && ($0.picks > 0 || !onlyPicked) }
        if words.isEmpty { return [] }
        let scores = Dictionary(paths.columns[columns].joined().map { ($0.text, $0.score) }) { $1 }
        let least = (scores.values.max() ?? 0) - Self.near
        let places = words.map { word in
            let own = scores[word.text] ?? -.infinity
            let score = word.picks > 0 ? max(own, least) + 2 * log(Double(word.picks)) : own
            return (
                word.picks > 0 ? 0 : 1, -score,
                word.cost + word.spelling + lattice.readings.connection(0, word.classes.left)
            )
        }
        known.move(to: [], typed: [])
        return words.indices.sorted { places[$0] < places[$1] }.map { words[$0] }
    }

    private func conversion(_ words: ArraySlice<Word>, used: Int, score: Double? = nil) -> Conversion {
        Conversion(
            text: words.flatMap(\.text).string, used: used, rest: Text(typed[used...]).string,
            reading: lattice.readings.syllables.written(words.flatMap(\.units)).string, score: score)
    }
}

/// The first few conversions that have different texts.
private struct Distinct {
    let most: Int
    private(set) var found: [Conversion] = []
    private var seen = Set<Text>()

    init(most: Int) { self.most = most }

    var isFull: Bool { found.count >= most }

    mutating func add(_ text: Text, _ make: () -> Conversion) {
        if !isFull, seen.insert(text).inserted { found.append(make()) }
    }
}
