/// Letter case in a model's language, and what it costs to differ from it.
struct Casing: Decodable {
    let lower: ScalarMap
    /// For a letter that starts a name, and for a whole word in capitals.
    let title: ScalarMap
    let upper: ScalarMap
    let small: ScalarSet
    /// In nats: the cost of a word that the model spells with a small letter where a capital was typed.
    let recased: Double
    /// In nats: a word that costs less than the first keeps any capitals, and one under the second its first capital.
    let sure: Double
    let invented: Double
    /// So many capitals in a row, before the cursor, mean that the caps lock is on.
    let shout: UInt8
}

/// The word that is being typed, and how a suggestion for it is written.
struct Typed {
    private static let apostrophes = Text("'’ʼʻ")

    let words: Words
    let tokenizer: Tokenizer
    let text: Text
    /// The start of a long word, which is read as context and not spelled again.
    let stem: Text
    /// The rest, as the tokenizer normalizes it.
    let wanted: Text
    let isShouted: Bool

    /// Writes what the model spelled after the stem as a keyboard would, in the user's own letters and case.
    func suggestion(_ rest: Text, cost: Double) -> Text {
        // An apostrophe at the end is most often a closing quote, unless it was typed. Malayalam ends words in U+200D.
        let bare = Text(rest.reversed().drop { words.kind(of: $0) == .inner && $0 != "\u{200D}" }.reversed())
        let spelled = words.written(stem + (words.stillOwed(of: words.folded(wanted), after: bare) == [] ? bare : rest))
        let start = words.written(stem + wanted)
        var word = spelled.starts(with: start) ? text + spelled.dropFirst(start.count) : spelled
        if let own = text.first(where: Self.apostrophes.contains) {
            word = word.map { Self.apostrophes.contains($0) ? own : $0 }
        }
        guard let casing = words.casing else { return words.written(word) }
        word = cased(word, spelled: spelled, cost: cost, casing)
        // Greek writes ς at the end of a word, and σ before a letter.
        for at in word.indices.dropLast() where word[at] == "ς" && casing.small.contains(word[at + 1]) {
            word[at] = "σ"
        }
        if word.count > 1, word.last == "σ" { word[word.count - 1] = "ς" }
        return words.written(word)
    }

    private func cased(_ word: Text, spelled: Text, cost: Double, _ casing: Casing) -> Text {
        let hasInnerCapital = zip(spelled, spelled.dropFirst()).contains { before, letter in
            words.isCapital(letter) && (words.isCapital(before) || casing.small.contains(before))
        }
        let isDoubted =
            hasInnerCapital || (cost > casing.invented && spelled.prefix(1).contains(where: words.isCapital))
        let mayStay = isDoubted && (!isShouted || spelled.starts(with: text))
        if mayStay, cost < casing.sure || tokens(of: spelled) < tokens(of: casing.lower.applied(to: spelled)) {
            return word  // it is so spelled, as NASA and iPhone are
        }
        if isShouted { return casing.upper.applied(to: word) }
        var capitals = words.capitals(of: text.isEmpty ? Text(word.prefix(1)) : text)[...]
        return word.flatMap { letter in
            defer { if !capitals.isEmpty { capitals = capitals.dropFirst(words.capitals(of: [letter]).count) } }
            if capitals.first == true { return casing.title.applied(to: [letter]) }
            return isDoubted ? casing.lower.applied(to: [letter]) : [letter]
        }
    }

    /// A tokenizer learns the spellings that are common, so they take fewer tokens.
    private func tokens(of word: Text) -> Int { tokenizer.encoding(of: [" "] + word, like: nil).ids.count }
}

extension Words {
    /// Says whether the text ends in capitals: two or more of them in its last word, or many before that.
    func isShouted(_ text: Text, typed: Text) -> Bool {
        guard let casing, !typed.contains(where: casing.small.contains) else { return false }
        let run = text.suffix(2 * Int(casing.shout)).reversed().prefix { !casing.small.contains($0) }
        return typed.count(where: isCapital) > 1 || run.count(where: isCapital) >= casing.shout
    }
}
