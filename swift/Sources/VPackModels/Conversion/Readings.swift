/// A word's classes towards the word before it, and the word after it.
struct Classes: Decodable {
    /// Of a text's start and end.
    static let edge = Classes(left: 0, right: 0)

    let left: Int
    let right: Int
}

extension Classes {
    init(from decoder: any Decoder) throws {
        var pair = try decoder.unkeyedContainer()
        (left, right) = try (Int(pair.decode(UInt16.self)), Int(pair.decode(UInt16.self)))
    }
}

struct Listed {
    let units: Text
    let text: Text
    /// In eighths of a nat.
    let cost: Int
    let classes: Classes
}

/// Words by their readings, read where they lie in the lexicon's file. readings.py writes them.
final class Readings: Decodable {
    let syllables: Syllables
    /// Leads from the start of a reading to a bucket of a few entries.
    let starts: MappedTrie
    let usualClasses: Classes
    let numberClasses: Classes
    private let letters: MappedArray<Int32>
    private let classes: MappedArray<Int32>
    private let classCount: UInt16
    private let connections: MappedArray<UInt8>

    /// Gives the cost in nats of a word of one left class after a word of one right class.
    func connection(_ right: Int, _ left: Int) -> Double {
        Double(connections[right * Int(classCount) + left]) / Double(Cost.unit)
    }

    /// Lists the entries at a node, to which `start` leads. Only those whose next unit and cost are wanted are made.
    ///
    /// An entry whose reading ends there has no next unit.
    func bucket(at node: Int, start: Text, wanted: (Unicode.Scalar?, _ cost: Int) -> Bool) -> [Listed] {
        let bytes = starts.packedForm(at: node)
        var (entries, at, text) = ([Listed](), 0, Text())
        func number() -> Int {
            guard at < bytes.count else { return 0 }
            let (first, end) = (bytes[at], min(at + bytes[at].characterLength, bytes.count))
            defer { at = end }
            if first < 0x80 { return Int(first) }
            return bytes[at + 1..<end].reduce(Int(first) & (0x7F >> first.characterLength)) { $0 << 6 | Int($1 & 0x3F) }
        }
        func letter() -> Unicode.Scalar { Unicode.Scalar(UInt32(bitPattern: letters[number()])) ?? "\0" }
        var units = start
        while at < bytes.count {
            let (cost, pair, rest, shared, added) = (number(), number(), number(), number(), number())
            units.removeLast(units.count - start.count)
            text.removeLast(max(0, text.count - shared))
            for _ in 0..<min(rest, bytes.count - at) { units.append(letter()) }
            for _ in 0..<min(added, bytes.count - at) { text.append(letter()) }
            guard !text.isEmpty, wanted(units.count > start.count ? units[start.count] : nil, cost) else { continue }
            let classes = Classes(left: classes.number(2 * pair), right: classes.number(2 * pair + 1))
            entries.append(Listed(units: units, text: text, cost: cost, classes: classes))
        }
        return entries
    }
}
