/// Some keys, read in one way.
struct Edge: Equatable {
    let start: Int
    let end: Int
    let keys: Text
    var rule: Syllables.Rule

    /// The first choice for each.
    var units: Text { rule.units.compactMap(\.first) }
}

/// From typed keys to the units of a reading, such as syllables or kana. syllables.py compiles and explains the rules.
final class Syllables: Decodable {
    enum Kind: Int, Decodable {
        case whole, initial, unfinished, unspelled, name
    }

    struct Rule: Decodable, Equatable {
        @Points var keys: Text
        /// For each unit in turn, the ones that it may be.
        var units: [Text] { choices.map(\.wrappedValue) }
        let choices: [Points]
        var cost: Double
        let kind: Kind
        @Points var before = Text()
        @Points var notBefore = Text()

        private enum CodingKeys: String, CodingKey {
            case keys, cost, kind, before, notBefore
            case choices = "units"
        }
    }

    struct Script: Decodable {
        private let letters: [Int: Points]
        let cost: Double
        let costPerUnit: Double

        func text(of edge: Edge) -> Text? {
            guard edge.rule.kind == .whole || edge.rule.kind == .unspelled else { return nil }
            let found = edge.units.compactMap { letters[Int($0.value)]?.wrappedValue }
            return found.count == edge.rule.choices.count ? Text(found.joined()) : nil
        }
    }

    private static let (unspelled, margin, firstNamed) = (12.0, 5.5, 0xF0000)

    let scripts: [Script]
    private let rules: [Rule]
    private let names: [Points]
    @Points private var separators: Text
    @Points private var tones: Text
    private let same: [Int: UInt32]
    private lazy var byKeys = Dictionary(grouping: rules) { $0.keys[...] }
    private lazy var longest = rules.map(\.keys.count).max() ?? 0

    /// Lists the edges of the cheapest ways to read the keys, in the order of their starts.
    func edges(of typed: Text) -> [Edge] {
        let edges = allEdges(of: typed, isListed: false)
        let after = edges.costsAfter(length: typed.count)
        var before = [0] + typed.map { _ in Double.infinity }
        for edge in edges { before[edge.end] = min(before[edge.end], before[edge.start] + edge.rule.cost) }
        return edges.filter { before[$0.start] + $0.rule.cost + after[$0.end] <= after[0] + Self.margin }
    }

    /// Reads a user's reading, which has no initials and is not unfinished.
    func units(of reading: Text) -> Text {
        reading.split(whereSeparator: \.properties.isWhitespace).flatMap { part in
            // A name's capital goes, if that makes a syllable.
            let ways = [Text(part), Text(Text(part).string.lowercased())].map { keys in
                var edges = allEdges(of: keys, isListed: true)
                for index in edges.indices { edges[index].rule.cost += 1 }  // so that lue is not lu and e
                return (cost: edges.costsAfter(length: keys.count)[0], edges: edges.cheapestWay(length: keys.count))
            }
            return ways[ways[1].cost < ways[0].cost ? 1 : 0].edges.flatMap(\.units)
        }
    }

    /// Gives the reading that `units(of:)` reads as these.
    func written(_ units: Text) -> Text {
        let parts = units.map { unit in
            let index = Int(unit.value) - Self.firstNamed
            return names.indices.contains(index) ? names[index].wrappedValue : [unit]
        }
        return Text(parts.joined(separator: names.isEmpty ? [] : [" "]))
    }

    private func allEdges(of typed: Text, isListed: Bool) -> [Edge] {
        let keys = typed.map { same[Int($0.value)].flatMap(Unicode.Scalar.init) ?? $0 }
        let skipped = separators + (isListed ? tones : [])
        var edges: [Edge] = []
        for start in keys.indices {
            for end in stride(from: min(start + longest, keys.count), to: start, by: -1) {
                guard let rules = byKeys[keys[start..<end]] else { continue }
                let following = end < keys.count ? keys[end] : "\0"
                let stop = keys[end...].firstIndex { !skipped.contains($0) } ?? keys.count
                for rule in rules where rule.before.isEmpty || rule.before.contains(following) {
                    let isWanted =
                        switch rule.kind {
                        case .whole: true
                        case .name: isListed
                        case .initial: !isListed
                        case .unfinished, .unspelled: !isListed && end == keys.count
                        }
                    guard isWanted, !rule.notBefore.contains(following) else { continue }
                    edges.append(Edge(start: start, end: stop, keys: Text(typed[start..<stop]), rule: rule))
                }
            }
            let rule = Rule(
                keys: [], choices: [Points(wrappedValue: [keys[start]])], cost: Self.unspelled, kind: .unspelled)
            edges.append(Edge(start: start, end: start + 1, keys: [typed[start]], rule: rule))
        }
        return edges
    }
}

extension [Edge] {
    /// Gives the least cost of reading the keys from each place on.
    func costsAfter(length: Int) -> [Double] {
        var costs = [Double](repeating: .infinity, count: length) + [0]
        for edge in reversed() { costs[edge.start] = Swift.min(costs[edge.start], edge.rule.cost + costs[edge.end]) }
        return costs
    }

    /// Of equal ways, takes the one whose first edges are longest.
    func cheapestWay(length: Int) -> [Edge] {
        let after = costsAfter(length: length)
        return reduce(into: []) { way, edge in
            let at = way.last?.end ?? 0
            if edge.start == at, edge.rule.cost + after[edge.end] == after[at] { way.append(edge) }
        }
    }
}

/// A text that is stored as a list of code points.
@propertyWrapper
struct Points: Decodable, Equatable {
    var wrappedValue: Text

    init(wrappedValue: Text) { self.wrappedValue = wrappedValue }

    init(from decoder: any Decoder) throws {
        wrappedValue = try [UInt32](from: decoder).compactMap(Unicode.Scalar.init)
    }
}
