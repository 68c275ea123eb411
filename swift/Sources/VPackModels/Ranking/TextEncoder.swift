/// The tokens of a context and its candidates.
struct Pool {
    /// What the context and all sequences start with, from the start token on. Scoring begins after it.
    let shared: Ids
    /// For each candidate that can be scored, the rest of the tokens of context + candidate.
    let tails: [Ids]
    /// Where each of those is among the candidates.
    let places: [Int]
    /// Why each other candidate cannot be scored, by its place.
    var problems: [Int: VPackError] = [:]
}

/// Turns text into the sequences that are scored.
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

    /// Keeps what follows the last thing that the model cannot read: a lost character, or a strange line break.
    func readableEnd(of whole: Text) -> (text: Text, encoding: Encoding) {
        var text = lastCharacters(of: whole)
        if let breaks = rules.strangeLineBreaks, let last = text.lastIndex(where: { breaks.contains($0.value) }) {
            text.removeFirst(last + 1)
        }
        let encoding = tokenizer.encoding(of: text)
        if encoding.lost.isEmpty { return (text, encoding) }
        // By bisection, as a tokenizer cannot say where in a text it lost something.
        var (lossy, kept) = (0, (text: Text(), encoding: tokenizer.encoding(of: [])))
        while text.count - kept.text.count - lossy > 1 {
            let middle = (lossy + text.count - kept.text.count) / 2
            let encoding = tokenizer.encoding(of: Text(text[middle...]))
            if encoding.lost.isEmpty { kept = (Text(text[middle...]), encoding) } else { lossy = middle }
        }
        return kept
    }

    /// `keepEnd` cuts the context to what can be read. `readsLast` leaves a position for each last token too.
    func pool(_ candidates: [Text], after given: Text, keepEnd: Bool, readsLast: Bool) throws -> Pool {
        let (context, alone) = keepEnd ? readableEnd(of: given) : (given, try encode(given, "the context"))
        if !keepEnd {
            try alone.requireLossless("the context", else: .contextLosesCharacters)
            try requireFit(rules.start.count + alone.ids.count, in: contextLength, "the context")
        }
        let room = contextLength + (readsLast ? 0 : 1)  // the last token is scored but not read
        var tailRoom = room - max(rules.start.count, 1)
        var (found, problems, shared) = ([(place: Int, ids: Ids)](), [Int: VPackError](), alone.ids.count)
        func what(_ place: Int) -> String { "the candidate \(candidates[place].quoted)" }
        for (place, candidate) in candidates.enumerated() {
            do {
                let ids = try encode(candidate: candidate, after: context, alone)
                try requireFit(ids.count - alone.ids.count, in: tailRoom, what(place))
                try requireFit(keepEnd ? 0 : ids.count, in: room - rules.start.count, "the context with \(what(place))")
                found.append((place, ids))
                shared = min(shared, alone.ids.commonLength(with: ids))
            } catch { problems[place] = VPackError(error) }
        }
        if keepEnd, alone.ids.count - shared > rules.cutTokens,
            found.contains(where: { rules.start.count + $0.ids.count > room })
        {
            // A candidate has changed the tokens of a long run, such as laughter, and so lengthened every tail.
            let end = Text(context.dropFirst(context.count / 2 + 1))
            return try pool(candidates, after: end, keepEnd: true, readsLast: readsLast)
        }
        // A long candidate may not take the last of the context from one that has room for it.
        let spared = room - max(rules.start.count + min(shared, rules.cutTokens), 1)
        if found.contains(where: { $0.ids.count - shared <= spared }) { tailRoom = spared }
        for (place, ids) in found where ids.count - shared > tailRoom {
            problems[place] = tooLong(ids.count - shared, for: tailRoom, what(place))
        }
        found.removeAll { problems[$0.place] != nil }
        let start = found.isEmpty || shared > 0 ? rules.start : try opening()
        let (longest, kept) = (found.reduce(0) { max($0, $1.ids.count - shared) }, alone.ids[..<shared])
        // The same room for all short candidates, so that the cut stays where it is from one pool to the next.
        let over = start.count + shared + max(longest, rules.cutTokens) - room
        let left = max(room - start.count - longest, 0)
        let cut = shared > left ? min(dropped(over: over), shared - min(left, rules.cutTokens)) : 0
        return Pool(
            shared: start + kept.dropFirst(cut), tails: found.map { Ids($0.ids[shared...]) },
            places: found.map(\.place), problems: problems)
    }

    /// Encodes a candidate together with a context that loses nothing.
    func encode(candidate: Text, after context: Text = [], _ alone: Encoding? = nil) throws -> Ids {
        if candidate.isEmpty { throw VPackError.unscorable(.emptyCandidate, "the candidate is empty; leave it out") }
        var what: String { "the candidate \(candidate.quoted)" }
        let whole = try encode(context + candidate, what, like: alone)
        try whole.requireLossless(what, else: .candidateLosesCharacters)
        if (alone?.ids ?? []).starts(with: whole.ids) {
            throw VPackError.unscorable(.nothingToScore, "\(what) adds no token to score")
        }
        return whole.ids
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
        if tokens > room { throw tooLong(tokens, for: room, what()) }
    }

    private func tooLong(_ tokens: Int, for room: Int, _ what: String) -> VPackError {
        .unscorable(.contextLength, "\(what) takes \(tokens) tokens, but only \(room) fit; shorten it")
    }

    private func wholeSteps(_ length: Int, _ step: Int) -> Int { length > 0 ? (length + step - 1) / step * step : 0 }
}

extension Encoding {
    func requireLossless(_ what: @autoclosure () -> String, else reason: VPackError.Reason) throws {
        guard !lost.isEmpty else { return }
        throw VPackError.unscorable(
            reason,
            "\(what()) would lose \(Text(utf8: lost).quoted), for which the tokenizer has no token; leave that out")
    }
}
