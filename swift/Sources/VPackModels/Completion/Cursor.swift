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
}

/// The text before the cursor, backed up to the start of its last word.
struct Cursor {
    let vocabulary: Vocabulary
    /// The tokens that stay as they are.
    let ids: Ids
    let typed: Text
    /// `typed` as the tokenizer normalizes it.
    private let wanted: Text
    /// What must come between `ids` and the word: a space, or the text of the tokens that were taken back.
    private let lead: Text
    /// Whether a space may come after `lead`, though none was typed.
    private let maySpace: Bool

    /// Leaves room for a word's tokens in the model's context. Nil if the last word is too long to complete.
    init?(_ text: Text, encoder: TextEncoder, vocabulary: Vocabulary, limits: Manifest.Completion) throws {
        let words = vocabulary.words
        let typed = words.trailing(text.suffix(limits.maxTyped + 2))
        if typed.count > limits.maxTyped { return nil }
        // A space belongs to the word after it. Alone at the end, it would be a token that models have rarely seen.
        let head = encoder.lastCharacters(of: text.dropLast(typed.count))
        let settled = head.removingSuffix([" "])
        var ids = try encoder.encode(settled, "the text").ids
        let before = vocabulary.text(of: ids.suffix(limits.lookBack))

        // Only the tokenizer knows whether it reads a space before the word, and how it normalizes the word.
        let last = head.last { !words.spaces.contains($0) }.map { [$0] } ?? []
        let probe = !typed.isEmpty ? typed : words.isPhrase(last) ? last : ["a"]
        let read = try vocabulary.text(of: encoder.encode(head.suffix(limits.lookBack) + probe, "the text").ids)
            .removingSuffix([" "])
        let readWord = words.isPhrase(read.suffix(1)) ? read.suffix(1) : words.trailing(read)
        var hasSpace = (readWord.isEmpty ? head.last : read.dropLast(readWord.count).last) == " "
        hasSpace = hasSpace && (settled.last == " " || before.last != " ")  // the tokenizer may have added it

        lead = hasSpace ? [" "] : vocabulary.heal(&ids, lookBack: limits.lookBack)
        let (start, room) = (try encoder.opening(), min(limits.maxTokens, encoder.rules.cutTokens))
        self.ids = start + ids.dropFirst(encoder.dropped(over: start.count + ids.count + room - encoder.contextLength))
        self.vocabulary = vocabulary
        self.typed = typed
        wanted = typed.isEmpty || readWord.isEmpty ? typed : readWord
        maySpace = typed.isEmpty && !hasSpace
    }

    var start: Draft { Draft(owed: vocabulary.words.folded(lead + wanted)) }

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
            let owed = words.folded(lead.dropFirst(found.text.count) + wanted)
            return Draft(spelled: spelled, partial: found.partial, owed: owed)
        }
        let isSpaced = maySpace && found.text.dropFirst(lead.count).first == " "
        let rest = vocabulary.joined(Text(found.text.dropFirst(lead.count + (isSpaced ? 1 : 0))))
        let word = words.leading(rest)
        guard words.agrees(word, with: wanted) else { return nil }
        let owed = Text(words.folded(wanted).dropFirst(words.folded(word).count))
        let isOver =
            word.count < rest.count || (words.isPhrase(word) && word.count >= words.phraseLength)
            || (!found.partial.isEmpty && !vocabulary.mayContinue(word, with: found, owed: owed))
        if isOver, !owed.isEmpty || word.isEmpty { return nil }
        return Draft(
            spelled: spelled, word: word, partial: found.partial, owed: owed, isOver: isOver, isSpaced: isSpaced)
    }

    /// Says whether a draft's tokens put a space before a word of which nothing was typed.
    func isAfterSpace(_ draft: Draft) -> Bool {
        if !typed.isEmpty || (vocabulary.splitsWords && vocabulary.words.isPhrase(draft.word)) { return false }
        return draft.isSpaced || lead == [" "]
    }

    /// Writes a word as a keyboard would: composed, and with the user's own letters and apostrophes.
    func suggestion(_ spelled: Text) -> Text {
        let (words, apostrophes) = (vocabulary.words, Text("'’"))
        // An apostrophe at the end is most often a closing quote, unless it was typed.
        let bare = Text(spelled.reversed().drop { words.kind(of: $0) == .inner }.reversed())
        var word = words.keys(of: bare).count >= words.keys(of: wanted).count ? bare : spelled
        if word.starts(with: wanted) { word = typed + word.dropFirst(wanted.count) }
        if let own = typed.first(where: apostrophes.contains) {
            word = word.map { apostrophes.contains($0) ? own : $0 }
        }
        return words.composed.applied(to: word)
    }
}

extension Vocabulary {
    /// Token healing: takes back the last tokens if one longer token extends them, as ありがとう does ありがと.
    /// Returns their text.
    fileprivate func heal(_ ids: inout Ids, lookBack: Int) -> Text {
        var (spelled, kept, lead) = ([UInt8](), ids.count, Text())
        for index in ids.indices.suffix(4 * lookBack).reversed() {  // a character is at most four tokens
            let own = spelling(of: ids[index])
            if own.isEmpty { break }
            spelled = own + spelled
            // A character that spans tokens is taken back whole.
            guard let text = Decoded(spelled)?.text, !text.isEmpty else { continue }
            if text.count > lookBack { break }
            let goesOn = tokens(starting: words.folded(text)).contains { token in
                let longer = spelling(of: Int(token))
                return longer.starts(with: spelled)
                    && !words.leading(Decoded(longer.dropFirst(spelled.count))?.text ?? []).isEmpty
            }
            if goesOn { (kept, lead) = (index, text) }
        }
        ids.removeLast(ids.count - kept)
        return lead
    }
}
