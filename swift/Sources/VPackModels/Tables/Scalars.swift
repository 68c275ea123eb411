// What the library knows of Unicode comes from these tables. vpack fills them by asking the very libraries that
// Python runs, so results do not change with the Unicode version of a device. The standard library gives only the
// graphemes in `CharsMap`, the kinds of characters in conversion, and the case and spaces of a user's words.

struct ScalarSet: Decodable {
    /// The start and the end of each range, in order.
    private let bounds: MappedArray<Int32>
    private var ascii = SIMD2<UInt64>()

    init(from decoder: any Decoder) throws {
        bounds = try MappedArray(from: decoder)
        for value in 0..<128 where overlaps(value..<value + 1) { ascii[value / 64] |= 1 << UInt64(value % 64) }
    }

    func contains(_ scalar: Unicode.Scalar) -> Bool {
        let value = Int(scalar.value)
        return value < 128 ? ascii[value / 64] >> UInt64(value % 64) & 1 == 1 : overlaps(value..<value + 1)
    }

    func overlaps(_ range: Range<Int>) -> Bool {
        let next = (0..<bounds.count).partitionPoint { bounds.number($0) > range.lowerBound }
        return !range.isEmpty && (next % 2 == 1 || (next < bounds.count && bounds.number(next) < range.upperBound))
    }
}

/// Replaces some characters with texts.
struct ScalarMap: Decodable {
    private let keys: MappedArray<Int32>
    private let starts: MappedArray<Int32>
    private let values: MappedArray<Int32>
    /// Whether a Hangul syllable is replaced letter by letter, which saves listing 11,172 of them.
    private let splitsHangul: Bool
    /// How many keys are ASCII. Most text is, and so needs a search of these few alone.
    private let asciiCount: Int

    private enum CodingKeys: CodingKey {
        case keys, starts, values, splitsHangul
    }

    init(from decoder: any Decoder) throws {
        let parts = try decoder.container(keyedBy: CodingKeys.self)
        let keys = try parts.decode(MappedArray<Int32>.self, forKey: .keys)
        (self.keys, asciiCount) = (keys, (0..<keys.count).partitionPoint { keys[$0] >= 128 })
        starts = try parts.decode(MappedArray.self, forKey: .starts)
        values = try parts.decode(MappedArray.self, forKey: .values)
        splitsHangul = try parts.decode(Bool.self, forKey: .splitsHangul)
    }

    func changes(_ scalar: Unicode.Scalar) -> Bool { index(of: scalar) != nil }

    private func index(of scalar: Unicode.Scalar) -> Int? {
        keys.index(of: Int(scalar.value), in: scalar.isASCII ? 0..<asciiCount : asciiCount..<keys.count)
    }

    func applied(to text: some Sequence<Unicode.Scalar>) -> Text {
        var result = Text()
        result.reserveCapacity(text.underestimatedCount)
        for scalar in text {
            if splitsHangul, let letters = Hangul.letters(of: scalar) {
                result += applied(to: letters)
            } else if let index = index(of: scalar) {
                for value in values[starts.span(index)] {
                    result.append(Unicode.Scalar(UInt32(bitPattern: value)) ?? "\u{FFFD}")
                }
            } else {
                result.append(scalar)
            }
        }
        return result
    }
}

/// Hangul syllables are laid out by arithmetic, as section 3.12 of the Unicode Standard defines.
enum Hangul {
    private static let syllables = 0xAC00..<0xD7A4
    private static let initials = 0x1100..<0x1113
    private static let vowels = 0x1161..<0x1176
    /// The first stands for none.
    private static let finals = 0x11A7..<0x11C3

    static func letters(of scalar: Unicode.Scalar) -> Text? {
        guard syllables.contains(Int(scalar.value)) else { return nil }
        let (open, last) = (Int(scalar.value) - syllables.lowerBound).quotientAndRemainder(dividingBy: finals.count)
        let letters = [initials.lowerBound + open / vowels.count, vowels.lowerBound + open % vowels.count]
        return (letters + (last > 0 ? [finals.lowerBound + last] : [])).compactMap(Unicode.Scalar.init)
    }

    static func composed(_ first: Int, _ second: Int) -> Int? {
        if initials.contains(first), vowels.contains(second) {
            let open = (first - initials.lowerBound) * vowels.count + second - vowels.lowerBound
            return syllables.lowerBound + open * finals.count
        }
        let isOpen = syllables.contains(first) && (first - syllables.lowerBound) % finals.count == 0
        return isOpen && finals.dropFirst().contains(second) ? first + second - finals.lowerBound : nil
    }
}
