/// UTF-8, which the tokenizer works on. Its parts share their memory and their indices with the whole.
typealias Bytes = ArraySlice<UInt8>

extension UInt8 {
    static let space = UInt8(ascii: " ")

    /// The length of the character that starts with this byte.
    var characterLength: Int { self < 0xC0 ? 1 : self < 0xE0 ? 2 : self < 0xF0 ? 3 : 4 }
}

extension ArraySlice<UInt8> {
    /// The index after the character that starts at `index`.
    func characterEnd(from index: Int) -> Int {
        Swift.min(index + self[index].characterLength, endIndex)
    }

    /// The index of the character that ends at `index`.
    func characterStart(before index: Int) -> Int {
        var start = index - 1
        while start > startIndex, UTF8.isContinuation(self[start]) { start -= 1 }
        return start
    }

    func scalar(at index: Int) -> Unicode.Scalar {
        let first = self[index]
        if first < 0x80 { return Unicode.Scalar(first) }
        var value = UInt32(first) & (0x7F >> first.characterLength)
        for next in index + 1..<characterEnd(from: index) { value = value << 6 | UInt32(self[next] & 0x3F) }
        return Unicode.Scalar(value) ?? "\u{FFFD}"
    }

    /// The range of each character.
    var characters: some Sequence<Range<Int>> {
        sequence(state: startIndex) { start -> Range<Int>? in
            guard start < endIndex else { return nil }
            let range = start..<characterEnd(from: start)
            start = range.upperBound
            return range
        }
    }

    /// The index after the run of these characters that starts at `index`.
    func end(ofRun characters: ScalarSet, from index: Int) -> Int {
        var end = index
        while end < endIndex, characters.contains(scalar(at: end)) { end = characterEnd(from: end) }
        return end
    }

    /// The index of the run of these characters that ends at `index`, or `limit` if that is later.
    func start(ofRun characters: ScalarSet, before index: Int, limit: Int) -> Int {
        var start = index
        while start > limit, characters.contains(scalar(at: characterStart(before: start))) {
            start = characterStart(before: start)
        }
        return Swift.max(start, limit)
    }
}

extension [UInt8] {
    mutating func append(_ scalar: Unicode.Scalar) {
        UTF8.encode(scalar) { append($0) }
    }
}
