/// Texts that are always one token. Control tokens are not among them, so no text can become one.
struct AddedTokens: Decodable {
    /// To a token's place in `ids` and `options`.
    fileprivate let texts: Trie
    fileprivate let ids: MappedArray<Int32>
    private let options: MappedArray<UInt8>
    private let spaces: ScalarSet
    private let wordCharacters: ScalarSet

    /// Gives all that a match takes, as it may take the spaces beside it. Nil if it must be a whole word, and is not.
    fileprivate func extent(of match: Range<Int>, token: Int, in text: Bytes, after done: Int) -> (
        start: Int, end: Int
    )? {
        let (takesLeft, takesRight, isWholeWord) = (
            options[token] & 1 != 0, options[token] & 2 != 0, options[token] & 4 != 0
        )
        let (start, end) = (match.lowerBound, match.upperBound)
        if isWholeWord {
            let before = start > text.startIndex ? [text.characterStart(before: start)] : []
            let beside = before + (end < text.endIndex ? [end] : [])
            if beside.contains(where: { wordCharacters.contains(text.scalar(at: $0)) }) { return nil }
        }
        return (
            takesLeft ? text.start(ofRun: spaces, before: start, limit: done) : start,
            takesRight ? text.end(ofRun: spaces, from: end) : end
        )
    }
}

extension AddedTokens? {
    /// Adds the tokens that the text has, leftmost and longest first, and hands what is between them to `plain`.
    func split(_ text: Bytes, into encoding: inout Encoding, plain: (Bytes, inout Encoding) -> Void) {
        var (done, next) = (text.startIndex, text.startIndex)
        while let tokens = self, next < text.endIndex {
            guard let (end, token) = tokens.texts.longestMatch(in: text, from: next) else {
                next += 1
                continue
            }
            if let taken = tokens.extent(of: next..<end, token: token, in: text, after: done) {
                if done < taken.start { plain(text[done..<taken.start], &encoding) }
                encoding.ids.append(tokens.ids.number(token))
                done = taken.end
            }
            next = end
        }
        if done < text.endIndex { plain(text[done...], &encoding) }
    }
}
