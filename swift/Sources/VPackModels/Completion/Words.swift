/// A language's rules for words. A word is a letter, then letters, inner characters and marks. A phrase is a run of a
/// script that has no spaces.
struct Words: Decodable {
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
    let composed: NormalForm
    /// A phrase stops with the token that brings it to this many characters.
    let phraseLength: Int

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

    /// Removes the spaces that WordPiece adds: around inner characters, and within a phrase.
    func joined(_ text: Text) -> Text {
        text.indices.filter { index in
            guard text[index] == " " else { return true }
            let beside = [index - 1, index + 1].filter(text.indices.contains).map { kind(of: text[$0]) }
            return !beside.contains(.inner) && beside != [.unspaced, .unspaced]
        }.map { text[$0] }
    }

    /// The text as it is typed, key by key.
    func keys(of text: Text) -> Text { keys.applied(to: text) }

    /// The form in which two spellings of one word are equal.
    func folded(_ text: Text) -> Text { lowerCase.applied(to: keys(of: text)) }

    /// The characters whose folded form may start with this one.
    func characters(foldingTo first: Unicode.Scalar) -> Text { [first] + foldingTo.applied(to: [first]) }

    /// Says whether the two agree as far as both go. A capital that was typed is meant, so it matches only itself.
    func agrees(_ word: Text, with typed: Text) -> Bool {
        zip(keys(of: typed), keys(of: word)).allSatisfy { key, own in
            key == own || [key] == lowerCase.applied(to: [own])
        }
    }

    private func nextCharacters(after first: Unicode.Scalar?, include test: (ScalarSet) -> Bool) -> Bool {
        guard let first else { return test(letters) || test(unspaced) }
        return unspaced.contains(first) ? test(unspaced) || test(marks) : test(letters) || test(inner) || test(marks)
    }
}
