/// The prompt after which a model converts a reading, such as kana or pinyin, to text.
struct ReadingPrompt: Decodable {
    enum Part: Decodable, Equatable {
        case token(id: Int)
        case context
        case reading
    }

    /// Replaces single characters. One that has no replacement is dropped.
    struct CharacterMap: Decodable {
        private let pairs: [Int: [UInt32]]

        func applied(to text: Text) -> Text {
            pairs.isEmpty ? text : text.flatMap { pairs[Int($0.value)]?.compactMap(Unicode.Scalar.init) ?? [$0] }
        }
    }

    let template: [Part]
    let withoutContext: [Part]
    /// What follows a candidate, and is scored with it.
    let endIds: Ids
    /// How much the plain score counts in the final one. At 0 it is not computed.
    let lmWeight: Double
    let contextCharacters: Int?
    /// If there are any, the context starts after the last of these characters, and after any of `spaces`.
    let contextAfter: Set<UInt32>
    let spaces: Set<UInt32>
    let contextMap: CharacterMap
    let readingMap: CharacterMap

    var ids: Ids { endIds + (template + withoutContext).compactMap { if case .token(let id) = $0 { id } else { nil } } }

    fileprivate func end(of context: Text) -> Text {
        let end = context.suffix(contextCharacters ?? context.count)
        if contextAfter.isEmpty { return Text(end) }
        let start = end.lastIndex { contextAfter.contains($0.value) }.map { $0 + 1 } ?? end.startIndex
        return Text(end[start...].drop { spaces.contains($0.value) })
    }
}

/// Makes the prompts for one context and reading.
struct Prompter {
    struct Tokens {
        let prompt: Ids
        /// A candidate's tokens, and the end.
        let output: Ids
    }

    private let rules: ReadingPrompt
    private let encoder: TextEncoder
    private let reading: Ids
    private let context: Ids

    /// `keepEnd` starts the context after anything that the model cannot read.
    init(_ encoder: TextEncoder, context: Text, reading: Text, keepEnd: Bool) throws {
        guard let rules = encoder.rules.readingPrompt, rules.withoutContext.contains(.reading),
            rules.template.contains(.reading)
        else { throw VPackError.invalidRequest("this model has no prompt for readings; rank without one") }
        let typed = try encoder.encode(rules.readingMap.applied(to: reading), "the reading")
        if typed.ids.isEmpty {
            throw VPackError.unscorable(.emptyReading, "the reading is empty; give what was typed, or leave it out")
        }
        try typed.requireLossless("the reading", else: .readingLosesCharacters)
        self.rules = rules
        self.encoder = encoder
        self.reading = typed.ids
        let end = rules.contextMap.applied(to: rules.end(of: keepEnd ? encoder.lastCharacters(of: context) : context))
        self.context = try (keepEnd ? encoder.readableEnd(of: end).encoding : encoder.encode(end, "the context")).ids
        try encoder.requireFit(prompt(room: 0).count, in: encoder.contextLength, "the reading's prompt")
    }

    func tokens(of candidate: Text) throws -> Tokens {
        let output = try encoder.encode(candidate: candidate) + rules.endIds
        let room = encoder.contextLength + 1  // the last token is never read
        let prompt = prompt(room: room - output.count)
        try encoder.requireFit(
            prompt.count + output.count, in: room, "the reading with the candidate \(candidate.quoted)")
        return Tokens(prompt: prompt, output: output)
    }

    /// Makes the prompt, with as many of the context's last tokens as fit in `room` tokens.
    private func prompt(room: Int) -> Ids {
        let kept = context.suffix(max(0, room - (rules.template.count - 2 + reading.count)))
        var ids = Ids()
        for part in kept.isEmpty ? rules.withoutContext : rules.template {
            switch part {
            case .token(let id): ids.append(id)
            case .context: ids += kept
            case .reading: ids += reading
            }
        }
        return ids
    }
}
