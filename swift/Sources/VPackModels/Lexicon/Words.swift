/// A language's rules for words. A word is a letter, then letters, inner characters and marks. A phrase is a run of a
/// script that has no spaces.
///
/// It is a class, as copying a struct of this many tables took a fifth of a search's time.
final class Words: Decodable {
    enum Kind {
        case letter, inner, mark, unspaced, other
    }

    private let letters: ScalarSet
    private let inner: ScalarSet
    private let marks: ScalarSet
    private let unspaced: ScalarSet
    let spaces: ScalarSet
    /// From a character to the keys that type it.
    private let keys: ScalarMap
    /// Empty if letter case matters.
    private let lowerCase: ScalarMap
    /// From a character to the others that start with it, once they are folded.
    private let foldingTo: ScalarMap
    private let composed: NormalForm
    /// A phrase stops with the token that brings it to this many characters.
    let phraseLength: Int

    // Version 1 of the table has none of the rest, and its models complete by the rules that it does have.

    /// The keys that may be left out.
    private let optional: ScalarSet?
    /// Adds the marks that may be typed for a letter, though it has none: ı for I.
    private let implied: ScalarMap?
    /// From what a tokenizer makes of a character to what a keyboard types.
    private let asTyped: ScalarMap?
    private let notSymbols: ScalarSet?
    private let apostrophes: ScalarSet?
    /// So many characters back, an opening quote may still be closed.
    let quoteLength: UInt16?
    /// The joiners that cannot be seen, and the letters of the scripts that need them.
    private let joiners: ScalarSet?
    private let joining: ScalarSet?
    /// A phrase does not stop at these, as they are half of a letter.
    let unfinished: ScalarSet?
    private let digits: ScalarSet?
    /// Nil if letter case matters.
    let casing: Casing?

    func kind(of character: Unicode.Scalar) -> Kind {
        if letters.contains(character) { return .letter }
        if unspaced.contains(character) { return .unspaced }
        return inner.contains(character) ? .inner : marks.contains(character) ? .mark : .other
    }

    func isPhrase(_ word: some Collection<Unicode.Scalar>) -> Bool { word.first.map(kind) == .unspaced }

    /// Says whether the character may be the next of a word that starts with `first`, or the first of one.
    func continues(_ first: Unicode.Scalar?, with character: Unicode.Scalar) -> Bool {
        nextCharacters(after: first) { $0.contains(character) }
    }

    /// Says whether any of the characters may be.
    func continues(_ first: Unicode.Scalar?, withAnyOf codePoints: Range<Int>) -> Bool {
        nextCharacters(after: first) { $0.overlaps(codePoints) }
    }

    /// The word or the phrase that the text starts with.
    func leading(_ text: Text) -> Text {
        guard let first = text.first, continues(nil, with: first) else { return [] }
        return Text(text.prefix { continues(first, with: $0) })
    }

    /// The word that the text ends in. A phrase has no known start, so it is never returned.
    func trailing(_ text: Text) -> Text {
        let run = text.reversed().prefix { [.letter, .inner, .mark].contains(kind(of: $0)) }
        return Text(run.reversed().drop { kind(of: $0) != .letter })
    }

    /// Finds each word, and each whole run of an unspaced script.
    func spans(in text: Text) -> [Range<Int>] {
        var (found, start) = ([Range<Int>](), 0)
        while let first = text[start...].firstIndex(where: { continues(nil, with: $0) }) {
            start = text[first...].firstIndex { !continues(text[first], with: $0) } ?? text.count
            found.append(first..<start)
        }
        return found
    }

    func withoutInnerEnd(_ word: Text) -> Text {
        Text(word[..<(word.lastIndex { !inner.contains($0) }.map { $0 + 1 } ?? 0)])
    }

    /// Removes the spaces that WordPiece adds: around inner characters, and within a phrase.
    func joined(_ text: Text) -> Text {
        text.indices.filter { index in
            guard text[index] == " " else { return true }
            let beside = [index - 1, index + 1].filter(text.indices.contains).map { kind(of: text[$0]) }
            return !beside.contains(.inner) && beside != [.unspaced, .unspaced]
        }.map { text[$0] }
    }

    /// The text as it is typed, key by key.
    private func keys(of text: Text) -> Text { keys.applied(to: text) }

    /// The keys in one case.
    func folded(_ text: Text) -> Text { lowerCase.applied(to: keys(of: text)) }

    /// The folded keys that may be typed for a word.
    func offered(_ word: Text) -> Text { folded(implied?.applied(to: word) ?? word) }

    func isOptional(_ key: Unicode.Scalar) -> Bool { optional?.contains(key) ?? false }

    func isAnyOptional(of codePoints: Range<Int>) -> Bool { optional?.overlaps(codePoints) ?? false }

    /// Drops the keys that may be left out.
    func required(_ keys: some Sequence<Unicode.Scalar>) -> Text { keys.filter { !isOptional($0) } }

    /// The folded keys that must be typed. A lexicon is ordered by them.
    func bare(_ text: Text) -> Text { required(folded(text)) }

    /// The characters whose folded form may start with this one.
    func characters(foldingTo first: Unicode.Scalar) -> Text { [first] + foldingTo.applied(to: [first]) }

    /// Takes a word's keys off the start of the typed ones. Nil if they disagree.
    ///
    /// A mark need not be typed, but one that was must be on the same letter. Their order is free.
    func stillOwed(of typed: Text, after word: Text) -> Text? {
        if typed.isEmpty { return [] }
        var owed = typed[...]
        for key in offered(word) where !owed.isEmpty {
            if isOptional(key) {
                if let mark = owed.prefix(while: isOptional).firstIndex(of: key) { owed.remove(at: mark) }
            } else if owed.popFirst() != key {
                return nil
            }
        }
        return Text(owed)
    }

    /// Says of each key that must be typed whether it is a capital.
    func capitals(of text: Text) -> [Bool] { required(keys(of: text)).map(isCapital) }

    func isCapital(_ character: Unicode.Scalar) -> Bool { lowerCase.changes(character) }

    func capitalized(_ word: Text) -> Text {
        casing.map { $0.title.applied(to: word.prefix(1)) + word.dropFirst() } ?? word
    }

    func isDigit(_ character: Unicode.Scalar) -> Bool { digits?.contains(character) ?? false }

    func isSymbol(_ character: Unicode.Scalar) -> Bool { notSymbols?.contains(character) == false }

    func isApostrophe(_ character: Unicode.Scalar) -> Bool { apostrophes?.contains(character) ?? false }

    /// Says whether a word has a joiner that its script does not need, and that was not typed.
    func hasStrayJoiner(_ word: Text, typed: Text) -> Bool {
        guard let joiners, let joining, let first = word.first else { return false }
        return word.contains { joiners.contains($0) && !typed.contains($0) && !joining.contains(first) }
    }

    /// A word in the characters that a keyboard types, whatever the tokenizer made of them.
    func written(_ word: Text) -> Text {
        let whole = composed.applied(to: word)
        return asTyped?.applied(to: whole) ?? whole
    }

    private func nextCharacters(after first: Unicode.Scalar?, include test: (ScalarSet) -> Bool) -> Bool {
        guard let first else { return test(letters) || test(unspaced) }
        return unspaced.contains(first) ? test(unspaced) || test(marks) : test(letters) || test(inner) || test(marks)
    }
}
