/// SentencePiece's normalization: its own map of characters, and its rules for spaces.
final class SentencePieceNormalizer: Decodable, Sendable {
    private let map: CharsMap
    /// Texts that are left as they are.
    private let userSymbols: Trie
    /// What a space is written as.
    private let space: [UInt8]
    /// Whether the first text gets a space, and whether one after an added token does.
    private let addsSpace: Bool
    private let addsSpaceAfterToken: Bool
    /// Whether that space goes at the end.
    private let spaceIsSuffix: Bool
    private let squeezesSpaces: Bool

    func applied(to text: Bytes, isFirst: Bool) -> [UInt8] {
        let added = (isFirst ? addsSpace : addsSpaceAfterToken) ? space : []
        var result = spaceIsSuffix ? [] : added
        result.reserveCapacity(2 * text.count)
        var (start, isAfterSpace, isBlank) = (text.startIndex, true, true)
        while start < text.endIndex {
            let (end, replacement) = nextUnit(of: text, from: start)
            let unit = replacement.map(Bytes.init) ?? text[start..<end]
            isBlank = isBlank && unit.count == 1 && unit.first == .space
            for byte in squeezesSpaces && isAfterSpace ? unit.drop(while: { $0 == .space }) : unit {
                if byte == .space { result += space } else { result.append(byte) }
                isAfterSpace = byte == .space
            }
            start = end
        }
        if squeezesSpaces {
            if isBlank { return [] }
            while !space.isEmpty, result.ends(with: space) { result.removeLast(space.count) }
        }
        return spaceIsSuffix ? result + added : result
    }

    private func nextUnit(of text: Bytes, from start: Int) -> (end: Int, replacement: UnsafeBufferPointer<UInt8>?) {
        if let symbol = userSymbols.longestMatch(in: text, from: start) { return (symbol.end, nil) }
        guard let match = map.match(in: text[start...], shortest: false) else {
            return (text.characterEnd(from: start), nil)
        }
        return (match.end, match.replacement)
    }
}

/// SentencePiece's `precompiled_charsmap`: a double-array trie in the format of darts-clone, and the replacements.
struct CharsMap: Decodable {
    private let units: MappedArray<UInt32>
    /// Each ends with a zero byte.
    private let replacements: MappedArray<UInt8>

    /// Finds the longest or the shortest key that the text starts with.
    func match(in text: Bytes, shortest: Bool) -> (end: Int, replacement: UnsafeBufferPointer<UInt8>)? {
        var (node, found) = (offset(units[0]), (end: Int, place: Int)?.none)
        for index in text.indices {
            node ^= Int(text[index])
            let unit = units[node]
            guard text[index] != 0, unit & 0x8000_00FF == text[index] else { break }
            node ^= offset(unit)
            if unit & 0x100 != 0 {
                found = (index + 1, Int(units[node] & 0x7FFF_FFFF))
                if shortest { break }
            }
        }
        return found.map { end, place in
            (end, UnsafeBufferPointer(rebasing: replacements[place..<Int.max].prefix { $0 != 0 }))
        }
    }

    /// Applies the map as the `tokenizers` library does, which differs from SentencePiece. A grapheme of under six
    /// bytes is replaced whole, by its shortest key. Any other is replaced character by character.
    func appliedByGrapheme(to text: Bytes) -> [UInt8] {
        var result: [UInt8] = []
        for grapheme in String(decoding: text, as: UTF8.self).map({ Bytes($0.utf8) }) {
            if grapheme.count < 6, let whole = match(in: grapheme, shortest: true) {
                result += whole.replacement
                continue
            }
            for range in grapheme.characters {
                result += match(in: grapheme[range], shortest: true).map { Bytes($0.replacement) } ?? grapheme[range]
            }
        }
        return result
    }

    private func offset(_ unit: UInt32) -> Int { Int(unit >> 10) << (unit & 0x200 == 0 ? 0 : 8) }
}
