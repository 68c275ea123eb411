/// A model's tokens as parts of words: which of them could come next, and which end a word.
final class Vocabulary {
    struct Table: Decodable {
        let words: Words
        /// The bytes of each token. Empty for one that is never part of a word.
        let spellings: MappedStrings
        /// Whether a space may stand for none, as in WordPiece: `didn ' t`.
        let splitsWords: Bool
        /// The tokens in order of their whole characters, folded.
        let sorted: MappedArray<Int32>
        /// Those that have a key to leave out, in order of their other keys. Version 1 has none.
        let marked: MappedArray<Int32>?
        /// The tokens that start within a character.
        let continuing: MappedArray<Int32>
        /// A token's opening is its start, which decides if it ends a word. `openingOf` is -1 for a control token.
        let openings: MappedStrings
        let openingOf: MappedArray<Int32>
    }

    /// The tokens that can follow some bytes.
    private struct Followers {
        /// After these the word is surely over, and no longer than it is.
        var ending: [Int32] = []
        var others: [Int32] = []
    }

    /// All of a word that decides which tokens end it.
    private struct Ending: Hashable {
        let isPhrase: Bool
        let endsInside: Bool
        let partial: [UInt8]
    }

    /// The memory estimate counts on this number.
    private static let keptEndings = 16
    private let table: Table
    private var endings: [Ending: Followers] = [:]

    init(_ table: Table) {
        self.table = table
    }

    var words: Words { table.words }
    var count: Int { table.spellings.count }
    var splitsWords: Bool { table.splitsWords }

    func spelling(of token: Int) -> [UInt8] { Array(table.spellings[token]) }

    /// Spells tokens as the model reads them, with U+FFFD for what is not text.
    func text(of ids: some Sequence<Int>) -> Text {
        joined(Text(utf8: ids.map(spelling).flatMap { $0.isEmpty ? [0xFF] : $0 }))
    }

    /// The word that some tokens end in. It is empty after anything else, such as a phrase.
    func lastWord(of ids: Ids) -> Text { words.trailing(text(of: ids)) }

    /// Undoes the spaces that this tokenizer puts inside a word, if it does.
    func joined(_ text: Text) -> Text { splitsWords ? words.joined(text) : text }

    /// Lists the tokens that may start these folded keys, or start with them. Some will not fit.
    func tokens(starting owed: Text) -> [Int32] {
        var found: [Int32] = []
        for text in splitsWords ? [owed, [" "] + owed] : [owed] {
            found += tokens(in: table.sorted, starting: text, by: words.folded)
            guard let marked = table.marked else { continue }
            found += tokens(in: marked, starting: text.prefix(1) + words.required(text.dropFirst())) {
                let keys = words.offered($0)
                return keys.prefix(1).allSatisfy(words.isOptional) ? [] : words.required(keys)
            }
        }
        // A token may be in both lists.
        var isListed = [Bool](repeating: false, count: count)
        return found.filter { token in
            guard isListed.indices.contains(Int(token)), !isListed[Int(token)] else { return false }
            isListed[Int(token)] = true
            return true
        }
    }

    /// Says whether a token starts with these bytes, which end a character, and goes on into a word.
    func hasLonger(_ spelled: Bytes) -> Bool {
        let tokens = Decoded(spelled).map { self.tokens(starting: words.folded($0.text)) }
        return (tokens ?? Array(table.continuing[0..<Int.max])).contains { token in
            let longer = table.spellings[Int(token)]
            guard longer.count > spelled.count, longer.starts(with: spelled),
                let rest = Decoded(longer.dropFirst(spelled.count))
            else { return false }
            return rest.text.isEmpty ? mayContinue([], with: rest) : !words.leading(rest.text).isEmpty
        }
    }

    /// Says whether the character that is cut short could be the word's next, and agree with `owed`.
    func mayContinue(_ word: Text, with next: Decoded, owed: Text = []) -> Bool {
        if next.partial.count == 1, next.partial[0] >= 0xF0 {  // a quarter of a million characters, of every kind
            return owed.first.map { $0.value > 0xFFFF } ?? true
        }
        let codePoints = next.codePoints
        guard let first = owed.first else { return words.continues(word.first, withAnyOf: codePoints) }
        return words.characters(foldingTo: first).contains { character in
            codePoints.contains(Int(character.value)) && words.continues(word.first, with: character)
                && words.offered([character]).first == first && words.stillOwed(of: owed, after: [character]) != nil
        }
    }

    /// Lists the tokens that do not surely end the word.
    func tokens(continuing word: Text, partial: [UInt8]) -> [Int32] {
        word.isEmpty ? tokens(after: partial) : followers(of: word, partial: partial).others
    }

    /// Adds up the probabilities of the tokens that end the word, given all log-probabilities. With no word, it is 0.
    func endLogProbability(of word: Text, partial: [UInt8] = [], _ values: [Float]) -> Double {
        if word.isEmpty { return 0 }
        let ending = followers(of: word, partial: partial).ending
        return ending.map { Int($0) < values.count ? values[Int($0)] : .nan }.withUnsafeBufferPointer(logSumExp)
    }

    /// Searches tokens that are sorted by some key of their text.
    private func tokens(in sorted: MappedArray<Int32>, starting text: Text, by keys: (Text) -> Text) -> [Int32] {
        func key(_ place: Int) -> Text { keys(Decoded(table.spellings[sorted.number(place)])?.text ?? []) }
        // The keys that start with more and more of the text. Those that stop there come first.
        var (found, range) = ([Int32](), 0..<sorted.count)
        for (depth, character) in text.enumerated() where !range.isEmpty {
            let longer = range.partitionPoint { key($0).count > depth }
            found += sorted[range.lowerBound..<longer]
            let start = (longer..<range.upperBound).partitionPoint {
                key($0).dropFirst(depth).first ?? "\0" >= character
            }
            range = start..<(start..<range.upperBound).partitionPoint { key($0).dropFirst(depth).first != character }
        }
        return found + sorted[range]
    }

    private func tokens(after partial: [UInt8]) -> [Int32] {
        partial.isEmpty ? Array(0..<Int32(clamping: count)) : table.continuing[0..<Int.max].filter { $0 >= 0 }
    }

    private func followers(of word: Text, partial: [UInt8]) -> Followers {
        let endsInside = splitsWords && word.last.map(words.kind) == .inner
        let ending = Ending(isPhrase: words.isPhrase(word), endsInside: endsInside, partial: partial)
        if let known = endings[ending] { return known }
        let stub = Text(word.prefix(1) + word.suffix(endsInside ? 1 : 0))
        func isEnd(_ opening: Int) -> Bool {
            let bytes = table.openings[opening]
            guard !bytes.isEmpty, let next = Decoded(partial + bytes) else { return opening < 0 }
            if next.text.isEmpty || (next.text == [" "] && !next.partial.isEmpty && splitsWords) {
                return !mayContinue(stub, with: next)
            }
            return words.leading(joined(stub + next.text)) == stub
        }
        var (found, byOpening) = (Followers(), [Int: Bool]())
        for token in tokens(after: partial) {
            let opening = table.openingOf.number(Int(token))
            let ends = byOpening[opening] ?? isEnd(opening)
            byOpening[opening] = ends
            if ends { found.ending.append(token) } else { found.others.append(token) }
        }
        // Keep the endings with no partial character: they are few, and take the longest to find.
        if endings.count >= Self.keptEndings { endings = endings.filter { $0.key.partial.isEmpty } }
        endings[ending] = found
        return found
    }
}
