/// Bytes that may stop within a character, as a token's may.
struct Decoded {
    let text: Text
    /// The first bytes of one more character.
    let partial: [UInt8]

    /// Nil if no further bytes could make them UTF-8.
    init?(_ bytes: some Collection<UInt8>) {
        let bytes = Bytes(bytes)
        let last = bytes.isEmpty ? bytes : bytes[bytes.characterStart(before: bytes.endIndex)...]
        let isCutShort = last.first.map { (0xC2...0xF4).contains($0) && last.count < $0.characterLength } ?? false
        partial = isCutShort ? Array(last) : []
        guard let whole = String(validating: bytes.dropLast(partial.count), as: UTF8.self) else { return nil }
        text = Text(whole)
        if !partial.isEmpty, codePoints.isEmpty { return nil }
    }

    /// The characters whose bytes start with `partial`.
    var codePoints: Range<Int> {
        guard let first = partial.first else { return 0..<0 }
        let length = first.characterLength
        let value = partial.dropFirst().reduce(Int(first) & (0x7F >> length)) { $0 << 6 | Int($1 & 0x3F) }
        let openBits = 6 * (length - partial.count)
        let possible = length == 2 ? 0x80..<0x800 : length == 3 ? 0x800..<0x10000 : 0x10000..<0x110000
        return (value << openBits..<(value + 1) << openBits).clamped(to: possible)
    }
}
