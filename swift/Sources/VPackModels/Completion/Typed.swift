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
    /// So many capitals, in sentences that have no small letter, mean that the caps lock is on.
    let shout: UInt8
    let sentenceEnds: ScalarSet
    /// Two letters that take a capital together.
    let digraph: String

    /// Writes a word in capitals. Greek drops its accents, so a diaeresis parts the vowels that one did: ΜΑΪΟ.
    func shouted(_ word: Text) -> Text {
        let hiatuses = ["άι", "έι", "όι", "ύι", "άυ", "έυ", "ήυ", "όυ"].map(Text.init)
        return zip([" "] + word, word).flatMap { before, letter in
            upper.applied(to: [letter]) + (hiatuses.contains(lower.applied(to: [before, letter])) ? ["\u{308}"] : [])
        }
    }
}

/// The word that is being typed, and how a suggestion for it is written.
struct Typed {
    let words: Words
    let tokenizer: Tokenizer
    let text: Text
    /// The start of a long word, which is read as context and not spelled again.
    let stem: Text
    /// The rest, as the tokenizer normalizes it.
    let wanted: Text
    let isShouted: Bool
    let isQuoted: Bool

    /// Writes what the model spelled after the stem as a keyboard would, in the user's own letters and case.
    func suggestion(_ rest: Text, cost: Double) -> Text {
        // Malayalam ends words in U+200D, and Italian in an apostrophe. Within a quote, that is more likely its end.
        func mayBeLast(_ each: Unicode.Scalar) -> Bool { each == "\u{200D}" || (!isQuoted && words.isApostrophe(each)) }
        let bare = Text(rest.reversed().drop { words.kind(of: $0) == .inner && !mayBeLast($0) }.reversed())
        let spelled = words.written(stem + (words.stillOwed(of: words.folded(wanted), after: bare) == [] ? bare : rest))
        let start = words.written(stem + wanted)
        var word = spelled.starts(with: start) ? text + spelled.dropFirst(start.count) : spelled
        if let own = text.first(where: words.isApostrophe) {
            word = word.map { words.isApostrophe($0) ? own : $0 }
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

    /// The form in which suggestions of the same word are equal.
    func identity(of suggestion: Text) -> Text {
        words.folded(words.casing?.lower.applied(to: suggestion) ?? suggestion).removingSuffix(["'"])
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
        if isShouted { return casing.shouted(word) }
        var capitals = words.capitals(of: text.isEmpty ? Text(word.prefix(1)) : text)[...]
        let cased = word.flatMap { letter in
            defer { if !capitals.isEmpty { capitals = capitals.dropFirst(words.capitals(of: [letter]).count) } }
            if capitals.first == true { return casing.title.applied(to: [letter]) }
            return isDoubted ? casing.lower.applied(to: [letter]) : [letter]
        }
        let digraph = Text(casing.digraph)
        let isHalf = cased.starts(with: digraph.prefix(1) + casing.lower.applied(to: digraph.dropFirst()))
        return isHalf ? digraph + cased.dropFirst(digraph.count) : cased
    }

    /// A tokenizer learns the spellings that are common, so they take fewer tokens.
    private func tokens(of word: Text) -> Int { tokenizer.encoding(of: [" "] + word).ids.count }
}

extension Words {
    /// Writes the sentences in capitals at the text's end as a model knows them. Says too if its last word is shouted.
    func unshouted(_ text: Text, typed: Text) -> (text: Text, isShouted: Bool) {
        guard let casing else { return (text, false) }
        let start = text.lastIndex(where: casing.small.contains).map { small in
            text[small...].firstIndex(where: casing.sentenceEnds.contains).map { $0 + 1 } ?? text.count
        }
        let run = text.dropFirst(start ?? 0)
        let (capitals, own) = (run.count(where: isCapital), typed.count(where: isCapital))
        let isShouted = own > 1 && typed != Text(casing.digraph) && !typed.contains(where: casing.small.contains)
        guard capitals >= casing.shout || (isShouted && capitals > own + 1) else { return (text, isShouted) }
        var isFirst = true
        let cased = run.flatMap { each in
            defer { isFirst = casing.sentenceEnds.contains(each) || (isFirst && !isCapital(each)) }
            return isFirst ? [each] : casing.lower.applied(to: [each])
        }
        return (text.dropLast(run.count) + cased, true)
    }

    /// Says whether an apostrophe that follows no word, and so opens a quote, is near the text's end.
    func isQuoted(_ text: Text) -> Bool {
        let end = ([" "] + text.suffix(Int(quoteLength ?? 0))).suffix(Int(quoteLength ?? 0))
        return zip(end, end.dropFirst()).contains { isApostrophe($1) && kind(of: $0) == .other }
    }
}
