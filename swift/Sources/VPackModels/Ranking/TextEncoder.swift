/// The tokens of a context and its candidates.
struct Pool {
    /// What the context and all sequences start with, from the start token on. Scoring begins after it.
    let shared: Ids
    /// For each candidate, the rest of the tokens of context + candidate.
    let tails: [Ids]
}

/// Turns text into the sequences that are scored. Text is cut to fit only on request.
struct TextEncoder {
    let tokenizer: Tokenizer
    let rules: Manifest.Rules
    let contextLength: Int

    /// The tokens that predict a text's first.
    func opening() throws -> Ids {
        guard let ids = [rules.start, rules.opening].first(where: { !$0.isEmpty }) else {
            throw VPackError.unscorable(
                .emptyContext, "this model has no token to start from; give it a longer context")
        }
        return ids
    }

    /// Counts the tokens to drop from a text that is `over` too long, in large steps, as each cut voids the cache.
    func dropped(over: Int) -> Int { wholeSteps(over, rules.cutTokens) }

    /// Cuts a long text before it is tokenized, again in steps, so that the work does not grow with it.
    func lastCharacters(of text: Text) -> Text {
        Text(text.dropFirst(wholeSteps(text.count - 2 * rules.cutCharacters, rules.cutCharacters)))
    }

    /// `keepEnd` cuts a context that does not fit. `readsLast` leaves a position for each last token too.
    func pool(_ candidates: [Text], after context: Text, keepEnd: Bool, readsLast: Bool = false) throws -> Pool {
        try requireCount(of: candidates)
        let context = keepEnd ? lastCharacters(of: context) : context
        let alone = try encode(context, "the context")
        if rules.contextMustRoundTrip {
            try alone.requireWhole("the context", else: .contextLosesCharacters)
            if !keepEnd { try requireFit(rules.start.count + alone.ids.count, in: contextLength, "the context") }
        }
        // The last token is scored but not read, so it needs no position.
        let room = contextLength + (readsLast ? 0 : 1)
        var (seen, sequences, shared) = (Set<Text>(), [Ids](), alone.ids.count)
        for candidate in candidates {
            try requireText(candidate)
            try requireNew(candidate, among: &seen)
            var what: String { "the context with the candidate \(candidate.quoted)" }
            let whole = try encode(context + candidate, what, like: alone)
            if !whole.lost.isEmpty {
                try alone.requireWhole("the context", else: .candidateLosesCharacters)
                try whole.requireWhole("the candidate \(candidate.quoted)", else: .candidateLosesCharacters)
            }
            if !keepEnd { try requireFit(whole.ids.count, in: room - rules.start.count, what) }
            sequences.append(whole.ids)
            shared = min(shared, alone.ids.commonLength(with: whole.ids))
        }
        let pool = Pool(shared: rules.start + alone.ids[..<shared], tails: sequences.map { Ids($0[shared...]) })
        if let empty = pool.tails.firstIndex(where: { $0.isEmpty }) {
            throw VPackError.unscorable(
                .nothingToScore, "the candidate \(candidates[empty].quoted) adds no token to score")
        }
        let longest = pool.tails.reduce(0) { max($0, $1.count) }
        if pool.shared.isEmpty {
            try requireFit(longest, in: room - 1, "the text")
            return try Pool(shared: opening(), tails: pool.tails)
        }
        return pool.shared.count + longest <= room ? pool : try cut(pool, longest: longest, room: room)
    }

    private func cut(_ pool: Pool, longest: Int, room: Int) throws -> Pool {
        let (start, least) = (rules.start.count, max(rules.start.count, 1))
        try requireFit(longest, in: room - least, "a candidate")
        // The same room for all short candidates, so that the cut stays where it is from one pool to the next.
        let over = pool.shared.count + max(longest, rules.cutTokens) - room
        let dropped = min(dropped(over: over), pool.shared.count - least)
        return Pool(shared: rules.start + pool.shared[(start + dropped)...], tails: pool.tails)
    }

    func encode(_ text: Text, _ what: @autoclosure () -> String, like earlier: Encoding? = nil) throws -> Encoding {
        guard text.count <= contextLength * rules.maxCharactersPerToken else {
            throw VPackError.unscorable(
                .contextLength,
                "\(what()) has \(text.count) characters, far more than \(contextLength) tokens hold; shorten it")
        }
        return tokenizer.encoding(of: text, like: earlier)
    }

    func requireFit(_ tokens: Int, in room: Int, _ what: @autoclosure () -> String) throws {
        guard tokens > room else { return }
        throw VPackError.unscorable(
            .contextLength,
            "\(what()) takes \(tokens) tokens, but only \(room) fit; shorten it, or cut a context with keepEnd")
    }

    func requireCount(of candidates: [Text]) throws {
        if candidates.isEmpty {
            throw VPackError.unscorable(.emptyCandidates, "there are no candidates; give one or more")
        }
        guard candidates.count > rules.maxCandidates else { return }
        throw VPackError.unscorable(
            .tooManyCandidates,
            "\(candidates.count) candidates is over the limit of \(rules.maxCandidates); split the list")
    }

    func requireText(_ candidate: Text) throws {
        if candidate.isEmpty { throw VPackError.unscorable(.emptyCandidate, "a candidate is empty; leave it out") }
    }

    func requireNew(_ candidate: Text, among earlier: inout Set<Text>) throws {
        if earlier.insert(candidate).inserted { return }
        throw VPackError.unscorable(.duplicateCandidate, "the candidate \(candidate.quoted) is given twice; remove one")
    }

    private func wholeSteps(_ length: Int, _ step: Int) -> Int { length > 0 ? (length + step - 1) / step * step : 0 }
}

extension Encoding {
    func requireWhole(_ what: @autoclosure () -> String, else reason: VPackError.Reason) throws {
        guard !lost.isEmpty else { return }
        throw VPackError.unscorable(
            reason,
            "\(what()) would lose \(Text(utf8: lost).quoted), for which the tokenizer has no token; leave that out")
    }
}
