/// Text as Python has it. A `String` would call "か" + U+3099 equal to "が", and count them as one character.
typealias Text = [Unicode.Scalar]
typealias Ids = [Int]

extension Array where Element == Unicode.Scalar {
    init(_ string: String) {
        self.init(string.unicodeScalars)
    }

    /// Decodes UTF-8, with U+FFFD for what is not text.
    init(utf8 bytes: some Collection<UInt8>) {
        self.init(String(decoding: bytes, as: UTF8.self))
    }

    var string: String { String(decoding: utf8, as: UTF8.self) }

    var utf8: [UInt8] {
        var bytes: [UInt8] = []
        bytes.reserveCapacity(3 * count)
        for scalar in self { bytes.append(scalar) }
        return bytes
    }

    /// Its start in quotes, for a message.
    var quoted: String { (count <= 30 ? string : Text(prefix(30)).string + "…").debugDescription }
}

extension Array where Element: Equatable {
    func ends(with end: Self) -> Bool { suffix(end.count).elementsEqual(end) }

    func removingSuffix(_ end: Self) -> Self { ends(with: end) ? dropLast(end.count) : self }
}

extension Collection where Element: Equatable {
    /// Counts the leading elements that the two share.
    func commonLength(with other: some Collection<Element>) -> Int {
        var length = 0
        for (own, theirs) in zip(self, other) {
            if own != theirs { break }
            length += 1
        }
        return length
    }
}

extension Range<Int> {
    /// Finds the first index that is past some point, by bisection.
    func partitionPoint(where isPast: (Int) -> Bool) -> Int {
        var (low, high) = (lowerBound, upperBound)
        while low < high {
            let middle = low + (high - low) / 2
            if isPast(middle) { high = middle } else { low = middle + 1 }
        }
        return low
    }
}
