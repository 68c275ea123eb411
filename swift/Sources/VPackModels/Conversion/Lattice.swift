import Foundation

struct Word {
    enum Origin: Comparable {
        case listed, user, script, keys
    }

    var start = 0
    var units = Text()
    var text = Text()
    var origin = Origin.keys
    var classes = Classes.edge
    /// In nats: what the dictionary makes of it, and the cost of reading the keys so.
    var cost = 0.0
    var spelling = 0.0
    var picks = 0

    /// A single character gets none, as it fits into too many sentences.
    var boost: Double { picks > 0 && text.count > 1 ? min(1.5 + log(Double(picks)), 3) : 0 }

    /// A number is one word: 20 and 4 do not make 204, and typed digits do not change their script halfway.
    func mayFollow(_ other: Word) -> Bool {
        func isDigit(_ scalar: Unicode.Scalar?) -> Bool { scalar?.properties.generalCategory == .decimalNumber }
        let isNumber = origin != .keys && (isDigit(text.first) || isDigit(units.first))
        return !(isNumber && (isDigit(other.text.last) || isDigit(other.units.last)))
    }
}

/// The words that some keys can spell. lattice.py explains its constants.
///
/// Column n has the words that end after n keys. One more column has those whose last syllable is unfinished.
/// A column may have thousands, so words are made when they are asked for, and only the last few columns are kept.
final class Lattice {
    /// The entries whose readings start with what some keys spell: under a node of the trie, or else listed.
    private struct Match {
        let start: Int
        var units = Text()
        let origin: Word.Origin
        var spelling = 0.0
        var least = 0
        var node: Int?
        var entries: [Listed] = []
    }

    private struct Column {
        let matches: [Match]
        let runs: [(script: Int, word: Word)]
    }

    private struct Key: Hashable {
        let units: Text
        let text: Text
    }

    private static let (maxMatches, maxRun, usersCost, usersCostPerUnit, addedPicks) = (40, 20, 10, 4, 5)
    private static let (passingCost, unreadCost, unfinishedCost, guessed) = (4.0, 20.0, 4.0, 7)
    private static let keptColumns = 12

    let readings: Readings
    private(set) var edges: [Edge] = []
    /// The edges that end at each column.
    private(set) var ending: [[Edge]] = []
    /// The oldest first.
    private var columns: [(index: Int, column: Column)] = []
    /// Each column's matches from the reading's start. Few reach far.
    private var firstMatches: [Int: [Match]] = [:]
    private var followed: (words: UserWords, revision: Int)?
    /// By units and text, and then by the reading as it was written.
    private var picks: [Key: [String: Int]] = [:]
    /// By their first unit.
    private var own: [Unicode.Scalar: [Listed]] = [:]
    /// The user's picks by their readings as written, which need not be syllables, and then by text.
    private(set) var shortcuts: [Text: [Text: Int]] = [:]

    init(_ readings: Readings) { self.readings = readings }

    /// Takes up the keys, and returns how many columns are as they were.
    func move(to typed: Text) -> Int {
        edges = readings.syllables.edges(of: typed)
        var new = [[Edge]](repeating: [], count: typed.count + 2)
        for edge in edges { new[edge.end + (edge.rule.kind == .unfinished ? 1 : 0)].append(edge) }
        let kept = ending.commonLength(with: new)
        columns.removeAll { $0.index >= kept }
        for index in kept..<max(kept, ending.count) { firstMatches[index] = nil }
        ending = new
        return kept
    }

    func words(at index: Int) -> [Word] {
        let column = column(at: index)
        return words(of: column.matches) + column.runs.map(\.word) + ending[index].map(asTyped)
    }

    /// Lists the lexicon's words from the reading's start to a column whose words have been asked for.
    func firstWords(at index: Int) -> [Word] { firstMatches[index].map(words) ?? [] }

    /// Takes up any changes to the user's words.
    func follow(_ userWords: UserWords) {
        let since = followed?.words === userWords ? followed?.revision : nil
        let changes = userWords.changes(since: since)
        if changes.revision == since { return }
        (followed, ending, firstMatches) = ((userWords, changes.revision), [], [:])
        if changes.blocked != nil { (picks, own, shortcuts) = ([:], [:], [:]) }
        for word in changes.readings {
            let key = Key(units: readings.syllables.units(of: Text(word.reading)), text: Text(word.text))
            if let first = key.units.first, picks[key] == nil {
                let cost = max(Self.usersCost, Self.usersCostPerUnit * min(key.units.count, key.text.count)) * Cost.unit
                own[first, default: []].append(
                    Listed(units: key.units, text: key.text, cost: cost, classes: readings.usualClasses))
            }
            let count = word.picks + (word.added ? Self.addedPicks : 0)
            picks[key, default: [:]][word.reading] = count
            shortcuts[Text(word.reading), default: [:]][key.text] = count
        }
    }

    private func column(at index: Int) -> Column {
        if ending[index].isEmpty { return Column(matches: [], runs: []) }
        if let kept = columns.last(where: { $0.index == index }) { return kept.column }
        let column = Column(matches: matches(of: ending[index]), runs: runs(of: ending[index]))
        columns = columns.suffix(Self.keptColumns - 1) + [(index, column)]
        firstMatches[index] = column.matches.first?.start == 0 ? Array(column.matches.prefix { $0.start == 0 }) : nil
        return column
    }

    private func matches(of edges: [Edge]) -> [Match] {
        var found: [Match] = []
        for edge in edges {
            var open = column(at: edge.start).matches
            open += [Match(start: edge.start, origin: .listed, node: 0), Match(start: edge.start, origin: .user)]
            for choices in edge.rule.units { open = open.flatMap { longer($0, by: choices) } }
            for index in open.indices { open[index].spelling += edge.rule.cost }
            found += open
        }
        func cost(_ match: Match) -> Double { match.spelling + Double(match.least) / Double(Cost.unit) }
        let order = found.indices.sorted {
            let (one, other) = ((found[$0].start, cost(found[$0])), (found[$1].start, cost(found[$1])))
            if one != other { return one < other }
            let (units, others) = (found[$0].units, found[$1].units)
            return units == others ? found[$0].origin < found[$1].origin : units.lexicographicallyPrecedes(others)
        }
        var (matches, first) = ([Match](), 0)
        for match in order.lazy.map({ found[$0] }) {
            if matches.last?.start != match.start { first = matches.count }
            guard matches.count - first < Self.maxMatches,
                !matches[first...].contains(where: { $0.origin == match.origin && $0.units == match.units })
            else { continue }
            matches.append(match)
        }
        return matches
    }

    /// Follows each of the units that may come next.
    private func longer(_ match: Match, by choices: Text) -> [Match] {
        let (trie, depth) = (readings.starts, match.units.count)
        func next(_ unit: Unicode.Scalar, least: Int, node: Int? = nil, entries: [Listed] = []) -> Match {
            Match(
                start: match.start, units: match.units + [unit], origin: match.origin, spelling: match.spelling,
                least: least, node: node, entries: entries)
        }
        if let node = match.node, trie.hasChildren(node) {
            return choices.compactMap { unit in
                trie.child(of: node, unit).map { next(unit, least: trie.least(at: $0), node: $0) }
            }
        }
        let entries =
            depth == 0
            ? choices.flatMap { own[$0] ?? [] } : entries(of: match) { unit, _ in unit.map(choices.contains) ?? false }
        if entries.isEmpty { return [] }
        return Dictionary(grouping: entries) { $0.units[depth] }.map { unit, group in
            next(unit, least: group.lazy.map(\.cost).min() ?? 0, entries: group)
        }
    }

    private func entries(of match: Match, wanted: (Unicode.Scalar?, _ cost: Int) -> Bool) -> [Listed] {
        if let node = match.node { return readings.bucket(at: node, start: match.units, wanted: wanted) }
        return match.entries.filter { wanted($0.units.dropFirst(match.units.count).first, $0.cost) }
    }

    private func words(of matches: [Match]) -> [Word] {
        let words = matches.flatMap { match in
            let most = match.spelling < Self.unfinishedCost ? .max : match.least + Self.guessed * Cost.unit
            var ending = entries(of: match) { $0 == nil && $1 <= most }
            if match.origin == .user { ending.sort { $0.text.lexicographicallyPrecedes($1.text) } }
            return ending.map {
                Word(
                    start: match.start, units: match.units, text: $0.text, origin: match.origin, classes: $0.classes,
                    cost: Double($0.cost) / Double(Cost.unit), spelling: match.spelling)
            }
        }
        if picks.isEmpty { return words }
        func isListed(_ word: Word) -> Bool {
            words.contains {
                $0.origin == .listed && $0.start == word.start && ($0.text, $0.units) == (word.text, word.units)
            }
        }
        return words.filter { $0.origin == .listed || !isListed($0) }.map { found in
            var word = found
            for units in [[], word.units] {
                word.picks += picks[Key(units: units, text: word.text)]?.values.reduce(0, +) ?? 0
            }
            return word
        }
    }

    /// Writes the last units in each script that has them, from every start.
    private func runs(of edges: [Edge]) -> [(script: Int, word: Word)] {
        var runs: [(script: Int, word: Word)] = []
        for edge in edges {
            for (number, script) in readings.syllables.scripts.enumerated() {
                guard let text = script.text(of: edge), let first = text.first else { continue }
                let classes = classes(ofUnlisted: first)
                let earlier = column(at: edge.start).runs.filter { $0.script == number }.map(\.word)
                let units = edge.units
                for var word in earlier + [
                    Word(start: edge.start, origin: .script, classes: classes, cost: script.cost)
                ]
                where word.text.count + text.count <= Self.maxRun {
                    (word.units, word.text) = (word.units + units, word.text + text)
                    word.cost += script.costPerUnit * Double(units.count)
                    word.spelling += edge.rule.cost
                    if let same = runs.firstIndex(where: { ($0.script, $0.word.start) == (number, word.start) }) {
                        if word.spelling < runs[same].word.spelling { runs[same].word = word }
                    } else {
                        runs.append((number, word))
                    }
                }
            }
        }
        return runs.sorted { ($0.word.start, $0.script) < ($1.word.start, $1.script) }
    }

    /// Any keys may pass through, so that there is always a way.
    private func asTyped(_ edge: Edge) -> Word {
        Word(
            start: edge.start, units: edge.keys, text: edge.keys, classes: classes(ofUnlisted: edge.keys[0]),
            cost: Self.passingCost, spelling: edge.rule.cost + (edge.rule.kind == .unspelled ? 0 : Self.unreadCost))
    }

    /// Guesses them from a text's first character. Punctuation ends a sentence.
    private func classes(ofUnlisted first: Unicode.Scalar) -> Classes {
        switch first.properties.generalCategory {
        case .decimalNumber: readings.numberClasses
        case .uppercaseLetter, .lowercaseLetter, .titlecaseLetter, .modifierLetter, .otherLetter: readings.usualClasses
        default: .edge
        }
    }
}
