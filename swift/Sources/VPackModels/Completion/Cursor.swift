/// What some tokens spell after the cursor's `ids`.
struct Draft {
    var spelled: [UInt8] = []
    var word = Text()
    var partial: [UInt8] = []
    /// What was typed and is not spelled yet, folded.
    var owed = Text()
    /// Whether the tokens go past the word's end.
    var isOver = false
    var isSpaced = false
    /// Whether the word has a small letter where a capital was typed.
    var lacksCapital = false
    /// Whether it differs from what was typed in that way, or by a mark.
    var isLoose = false
}

/// The text before the cursor, backed up to the start of its last word.
struct Cursor {
    let vocabulary: Vocabulary
    /// The tokens that stay as they are.
    let ids: Ids
    let typed: Typed
    /// The most tokens that may follow `ids`.
    let room: Int
    /// The last characters before the word, their tokens, and the tokens that were taken back of them.
    private let recent: (text: Text, ids: Ids)
    private let takenBack: Ids
    /// The folded keys of what the tokens must spell, and which of its letters are capitals.
    private let keys: Text
    private let capitals: [Bool]
    private let maxAdded: Int
    /// What must come between `ids` and the word: a space, or the text of the tokens that were taken back.
    private let lead: Text
    /// Whether a space may come after `lead`, though none was typed.
    private let maySpace: Bool

    /// Leaves room for a word's tokens in the model's context. Nil if the last word is not to be completed.
    init?(_ given: Text, encoder: TextEncoder, vocabulary: Vocabulary, limits: Manifest.Completion) throws {
        let words = vocabulary.words
        let whole = words.trailing(given.suffix(limits.maxTyped + 2))
        let digits = whole.count(where: words.isDigit)
        if whole.count > limits.maxTyped || digits > limits.maxDigits ?? .max { return nil }
        let (end, isShouted) = words.unshouted(given.suffix(2 * encoder.rules.cutCharacters), typed: whole)
        let text = Text(given.dropLast(2 * encoder.rules.cutCharacters)) + end
        let plain = Text(text.suffix(whole.count))
        guard encoder.tokenizer.encoding(of: plain).lost.isEmpty else { return nil }
        let isLong = plain.count > limits.maxSearched ?? .max  // then only its last letter is spelled again
        let stem = Text(plain.prefix(isLong ? plain.lastIndex { words.kind(of: $0) == .letter } ?? 0 : 0))
        let typed = Text(plain.dropFirst(stem.count))
        // A space belongs to the word after it. Alone at the end, it would be a token that models have rarely seen.
        let space: Text = text.dropLast(typed.count).last == " " ? [" "] : []
        let readable = encoder.readableEnd(of: text.dropLast(typed.count + space.count))
        var (settled, ids) = (readable.text, readable.encoding.ids)
        if encoder.rules.strangeLineBreaks != nil, space.isEmpty, vocabulary.endsInBytes(settled, ids) {
            // It is as strange to the model as a line break, so what it expects next is part of a word.
            (settled, ids) = ([], [])
        }
        let head = settled + space
        let before = vocabulary.text(of: ids.suffix(limits.lookBack))

        // Only the tokenizer knows whether it reads a space before the word, and how it normalizes the word.
        let last = head.last { !words.spaces.contains($0) }.map { [$0] } ?? []
        let probe = !typed.isEmpty ? typed : words.isPhrase(last) ? last : ["a"]
        let probed = try encoder.encode(stem.isEmpty ? head.suffix(limits.lookBack) + probe : probe, "the text")
        let read = vocabulary.text(of: probed.ids).removingSuffix([" "])
        let readWord = words.isPhrase(read.suffix(1)) ? read.suffix(1) : words.trailing(read)
        var hasSpace = stem.isEmpty && (readWord.isEmpty ? head.last : read.dropLast(readWord.count).last) == " "
        hasSpace = hasSpace && (settled.last == " " || before.last != " ")  // the tokenizer may have added it

        let readIds = ids
        lead = hasSpace ? [" "] : vocabulary.heal(&ids, lookBack: limits.lookBack)
        takenBack = Ids(readIds.dropFirst(ids.count))
        let recent = Text(head.suffix(limits.lookBack))
        self.recent = (recent, encoder.tokenizer.encoding(of: recent.removingSuffix([" "])).ids)
        let (start, room) = (try encoder.opening(), min(limits.maxTokens, encoder.rules.cutTokens))
        self.ids = start + ids.dropFirst(encoder.dropped(over: start.count + ids.count + room - encoder.contextLength))
        (self.vocabulary, self.room) = (vocabulary, min(limits.maxTokens, encoder.contextLength - self.ids.count))
        let wanted = typed.isEmpty || readWord.isEmpty ? typed : readWord
        self.typed = Typed(
            words: words, tokenizer: encoder.tokenizer, text: whole, stem: stem, wanted: wanted,
            isShouted: isShouted, isQuoted: words.isQuoted(text))
        (keys, capitals) = (words.folded(wanted), words.capitals(of: wanted))
        maxAdded = limits.maxSearched ?? .max
        maySpace = typed.isEmpty && !hasSpace
    }

    var start: Draft { Draft(owed: vocabulary.words.folded(lead) + keys) }

    /// Gives the tokenizer's own tokens for a word here. There are none if it would lose or change anything.
    func tokens(of word: Text) -> Ids {
        let encoding = typed.tokenizer.encoding(of: recent.text + word)
        let shared = recent.ids.commonLength(with: encoding.ids)
        let kept = takenBack.count - (recent.ids.count - shared)
        guard kept >= 0, encoding.lost.isEmpty else { return [] }
        let tail = takenBack.prefix(kept) + encoding.ids.dropFirst(shared)
        return tail.count <= room ? Ids(tail) : []
    }

    /// Lists the tokens that are worth trying after a draft.
    func nextTokens(after draft: Draft) -> [Int32] {
        if draft.partial.isEmpty, !draft.owed.isEmpty { return vocabulary.tokens(starting: draft.owed) }
        return vocabulary.tokens(continuing: draft.word, partial: draft.partial)
    }

    /// Adds a token to a draft. Nil if they cannot become a word that agrees with what was typed.
    func extended(_ draft: Draft, by token: Int) -> Draft? {
        let (words, leadBytes) = (vocabulary.words, lead.utf8)
        let spelled = draft.spelled + vocabulary.spelling(of: token)
        guard spelled.count > draft.spelled.count, zip(spelled, leadBytes).allSatisfy(==), let found = Decoded(spelled)
        else { return nil }
        if spelled.count < leadBytes.count {
            let owed = words.folded(Text(lead.dropFirst(found.text.count))) + keys
            return Draft(spelled: spelled, partial: found.partial, owed: owed)
        }
        let isSpaced = maySpace && found.text.dropFirst(lead.count).first == " "
        let rest = vocabulary.joined(Text(found.text.dropFirst(lead.count + (isSpaced ? 1 : 0))))
        let word = words.leading(rest)
        if word.count - typed.wanted.count > maxAdded { return nil }
        guard let owed = words.stillOwed(of: keys, after: word), !words.hasStrayJoiner(word, typed: keys) else {
            return nil
        }
        if zip(word, word.dropFirst()).contains(where: { words.isApostrophe($0) && words.isApostrophe($1) }) {
            return nil
        }
        let lacksCapital = capitals.contains(true) && zip(capitals, words.capitals(of: word)).contains { $0 && !$1 }
        if lacksCapital, words.casing == nil { return nil }
        let isUnfinished = word.last.flatMap { words.unfinished?.contains($0) } ?? false
        let isWhole = words.isPhrase(word) && word.count >= words.phraseLength && !isUnfinished
        let fits = found.partial.isEmpty || vocabulary.mayContinue(word, with: found, owed: owed)
        let isMark = !fits && !word.isEmpty && !owed.isEmpty && words.isAnyOptional(of: found.codePoints)
        let isOver = word.count < rest.count || isWhole || !(fits || isMark)
        if isOver, !owed.isEmpty || word.isEmpty { return nil }
        return Draft(
            spelled: spelled, word: word, partial: found.partial, owed: owed, isOver: isOver, isSpaced: isSpaced,
            lacksCapital: lacksCapital,
            isLoose: lacksCapital || isMark || (!keys.isEmpty && zip(keys, words.folded(word)).contains(where: !=)))
    }

    /// Says whether a draft's tokens put a space before a word of which nothing was typed.
    func isAfterSpace(_ draft: Draft) -> Bool {
        if !typed.text.isEmpty || (vocabulary.splitsWords && vocabulary.words.isPhrase(draft.word)) { return false }
        return draft.isSpaced || lead == [" "]
    }
}

extension Vocabulary {
    /// Says whether the text ends in a symbol that the tokenizer has no token for, such as a rare emoji.
    fileprivate func endsInBytes(_ text: Text, _ ids: Ids) -> Bool {
        text.last.map(words.isSymbol) == true
            && ids.last.flatMap { spelling(of: $0).first }.map(UTF8.isContinuation) == true
    }

    /// Token healing: takes back the last tokens if a longer one starts within them, as ありがとう does in ありがと.
    /// Returns their text.
    fileprivate func heal(_ ids: inout Ids, lookBack: Int) -> Text {
        var (spelled, kept, lead, isOpen) = ([UInt8](), ids.count, Text(), false)
        for index in ids.indices.suffix(4 * lookBack).reversed() {  // a character is at most four tokens
            let own = spelling(of: ids[index])
            if own.isEmpty { break }
            spelled = own + spelled
            let text = Decoded(spelled)?.text
            if text?.count ?? 0 > lookBack { break }
            isOpen = isOpen || own.indices.contains { hasLonger(spelled[$0...]) }
            // A character that spans tokens is taken back whole.
            if isOpen, let text { (kept, lead, isOpen) = (index, text, false) }
        }
        ids.removeLast(ids.count - kept)
        return lead
    }
}
