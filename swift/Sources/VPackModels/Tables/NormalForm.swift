/// One of NFC, NFD, NFKC and NFKD.
struct NormalForm: Decodable {
    private let decompositions: ScalarMap
    /// The combining marks in order of code point, and the rank of each one's class, from 1.
    private let marks: MappedArray<Int32>
    private let classes: MappedArray<Int32>
    /// The pairs that compose, in order, and what each becomes. Empty for NFD and NFKD.
    private let firsts: MappedArray<Int32>
    private let seconds: MappedArray<Int32>
    private let composites: MappedArray<Int32>

    func applied(to text: Text) -> Text {
        if text.allSatisfy({ $0.isASCII }) { return text }
        var marked = decompositions.applied(to: text).map { (scalar: $0, rank: rank(of: $0)) }
        var start = 0
        while start < marked.count {
            let end = marked[start...].firstIndex { $0.rank == 0 } ?? marked.count
            if end - start > 1 { marked[start..<end].sort { $0.rank < $1.rank } }
            start = end + 1
        }
        guard composites.count > 0 else { return marked.map { $0.scalar } }

        var (result, base, lastRank) = (Text(), Int?.none, 0)
        for (scalar, rank) in marked {
            if let base, base == result.count - 1 || lastRank < rank, let whole = composed(result[base], scalar) {
                result[base] = whole
            } else {
                (base, lastRank) = (rank == 0 ? result.count : base, rank)
                result.append(scalar)
            }
        }
        return result
    }

    private func rank(of scalar: Unicode.Scalar) -> Int {
        marks.index(of: Int(scalar.value), in: 0..<marks.count).map(classes.number) ?? 0
    }

    private func composed(_ first: Unicode.Scalar, _ second: Unicode.Scalar) -> Unicode.Scalar? {
        let pair = (Int(first.value), Int(second.value))
        let index = (0..<firsts.count).partitionPoint { (firsts.number($0), seconds.number($0)) >= pair }
        let isListed = index < firsts.count && (firsts.number(index), seconds.number(index)) == pair
        let value = isListed ? composites.number(index) : Hangul.composed(pair.0, pair.1)
        return value.flatMap { Unicode.Scalar(UInt32(truncatingIfNeeded: $0)) }
    }
}
