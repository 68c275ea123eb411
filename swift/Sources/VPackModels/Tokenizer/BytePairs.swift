/// BPE as a tokenizer.json has it: a ranked list of the pairs of tokens that merge.
final class BytePairs: Decodable, Sendable {
    /// The single characters; or all tokens, if a word that is a token skips the merges.
    private let pieces: Trie
    private let takesWholeWords: Bool
    /// For each left token, where its merges start. They are in order of the right token.
    private let starts: MappedArray<Int32>
    private let rights: MappedArray<Int32>
    private let ranks: MappedArray<Int32>
    private let results: MappedArray<Int32>
    private let fusesUnknown: Bool
    private let fallback: Fallback

    func encode(_ word: Bytes, into encoding: inout Encoding) {
        if takesWholeWords, let id = pieces[word] { return encoding.ids.append(id) }
        var symbols: [Symbol] = []
        symbols.reserveCapacity(word.count)
        // As in `tokenizers`, an unknown token waits for the next known character, even if bytes come between.
        var waiting: Int?
        func add(_ id: Int?) {
            if let id { symbols.append(Symbol(id: id, range: symbols.count..<symbols.count + 1)) }
        }
        for character in word.characters {
            if let id = pieces[word[character]] {
                add(waiting.take())
                add(id)
            } else if let bytes = fallback.byteTokens(of: word[character]) {
                for id in bytes { add(id) }
            } else {
                if !fusesUnknown { add(waiting) }
                waiting = fallback.unknown
                encoding.lost += word[character]
            }
        }
        add(waiting)

        symbols.mergePairs { left, right in
            guard let left = left.id, let right = right.id, let index = rights.index(of: right, in: starts.span(left))
            else { return nil }
            return (ranks.number(index), results.number(index))
        }
        for symbol in symbols { if let id = symbol.id { encoding.ids.append(id) } }
    }
}

/// BPE as SentencePiece has it: any two neighbours merge if they spell a piece, the best piece first.
final class SentencePieceBytePairs: Decodable, Sendable {
    private let pieces: Trie
    /// By id. Pieces of equal score have equal ranks.
    private let ranks: MappedArray<Int32>
    /// Texts that are one token, and merge with nothing.
    private let userSymbols: Trie
    private let fallback: Fallback

    func encode(_ word: Bytes, into encoding: inout Encoding) {
        var (symbols, start) = ([Symbol](), word.startIndex)
        symbols.reserveCapacity(word.count)
        while start < word.endIndex {
            let whole = userSymbols.longestMatch(in: word, from: start)
            let range = start..<(whole?.end ?? word.characterEnd(from: start))
            symbols.append(Symbol(id: pieces[word[range]], range: range, isFrozen: whole != nil))
            start = range.upperBound
        }
        symbols.mergePairs { left, right in
            guard !left.isFrozen, !right.isFrozen else { return nil }
            return pieces[word[left.range.lowerBound..<right.range.upperBound]].map { (ranks.number($0), $0) }
        }
        fallback.encode(symbols.lazy.map { ($0.range.upperBound, $0.id) }, of: word, into: &encoding)
    }
}

private struct Symbol {
    var id: Int?
    /// What it covers. Empty once it has merged into its left neighbour.
    var range: Range<Int>
    var isFrozen = false
    var previous = -1
    var next = -1
}

private struct Merge: Comparable {
    let rank: Int
    let left: Int
    /// Where the pair ended when it was found. If it ends elsewhere now, it is another pair.
    let end: Int
    let id: Int

    static func < (first: Merge, second: Merge) -> Bool { (first.rank, first.left) < (second.rank, second.left) }
}

extension [Symbol] {
    /// Merges neighbours until none merge: the lowest rank first, and of those the leftmost.
    fileprivate mutating func mergePairs(by pair: (Symbol, Symbol) -> (rank: Int, id: Int)?) {
        guard count > 1 else { return }
        var queue = Heap<Merge>()
        func link(_ left: Int, _ right: Int) {
            if left >= 0 { self[left].next = right }
            if right >= 0 { self[right].previous = left }
            if left >= 0, right >= 0, let (rank, id) = pair(self[left], self[right]) {
                queue.push(Merge(rank: rank, left: left, end: self[right].range.upperBound, id: id))
            }
        }
        for right in 1..<count { link(right - 1, right) }
        while let merge = queue.pop() {
            let (left, right) = (merge.left, self[merge.left].next)
            guard !self[left].range.isEmpty, right >= 0, self[right].range.upperBound == merge.end else { continue }
            self[left].id = merge.id
            self[left].range = self[left].range.lowerBound..<merge.end
            self[right].range = 0..<0
            link(self[left].previous, left)
            link(left, self[right].next)
        }
        removeAll { $0.range.isEmpty }
    }
}
