/// Ranks candidates. The caches keep the last context and the last reading's prompt from one keystroke to the next.
struct Scorer {
    let graph: any Graph
    let encoder: TextEncoder
    let contextCache: PrefixCache
    let promptCache: PrefixCache

    /// Sorts by the whole score. Then come the candidates that have a part of it, and last the rest, by their priors.
    ///
    /// With `ends`, the score includes that each candidate's last word ends there.
    func rank(
        _ candidates: [Text], after context: Text, priors: [Double], reading: Text?, keepEnd: Bool, ends: Completer?
    ) throws -> [ScoredText] {
        let (prompted, refused) =
            try reading.map { try self.prompted(candidates, reading: $0, after: context, keepEnd: keepEnd) }
            ?? ([:], [:])
        let weight = reading == nil ? 1 : encoder.rules.readingPrompt?.lmWeight ?? 1
        var pool = Pool(shared: [], tails: [], places: [])
        // With no prompt scored, the plain score is all that there is to go by.
        if weight > 0 || prompted.isEmpty {
            pool = try encoder.pool(candidates, after: context, keepEnd: keepEnd, readsLast: ends != nil)
        }
        let converted = try scorePrompted(prompted)
        let plain = try sums(of: pool, cache: contextCache, ends: ends)

        let placed = zip(candidates, priors).enumerated().map { index, given in
            var scored = ScoredText(text: given.0.string, logProbability: -.infinity, index: index)
            let prior = given.1
            guard prior.isFinite else {
                scored.problem = .unscorable(.invalidPrior, "its prior is \(prior); give a finite number")
                return (place: (2, 0.0, index), scored: scored)
            }
            (scored.readingLogProbability, scored.plainLogProbability) = (converted[index], plain[index])
            scored.problem = refused[index] ?? pool.problems[index]
            guard scored.problem == nil else {
                let part = converted[index] ?? plain[index].map { (weight > 0 ? weight : 1) * $0 }
                return (place: (part == nil ? 2 : 1, -(part ?? 0) - prior, index), scored: scored)
            }
            scored.logProbability = (converted[index] ?? 0) + weight * (plain[index] ?? 0) + prior
            return (place: (0, -scored.logProbability, index), scored: scored)
        }
        return placed.sorted { $0.place < $1.place }.map(\.scored)
    }

    /// Gives the log-probability of each token of each tail.
    func score(_ tails: [Ids], after shared: Ids, cache: PrefixCache? = nil) throws -> [[Float]] {
        // Repeats, and candidates that normalize to one text, are scored once, and tie.
        var (distinct, places) = ([Ids](), [Ids: Int]())
        for tail in tails where places[tail] == nil {
            places[tail] = distinct.count
            distinct.append(tail)
        }
        let found = try graph.score(distinct, after: shared, cache: cache ?? contextCache)
        guard found.joined().allSatisfy(\.isFinite) else { throw VPackError.notFinite }
        return tails.compactMap { places[$0].map { found[$0] } }
    }

    private func prompted(_ candidates: [Text], reading: Text, after context: Text, keepEnd: Bool) throws
        -> ([Int: Prompter.Tokens], [Int: VPackError])
    {
        // A reading that cannot be used is every candidate's problem.
        let prompter = Result { try Prompter(encoder, context: context, reading: reading, keepEnd: keepEnd) }
        if case .failure(VPackError.invalidRequest(let cause)) = prompter { throw VPackError.invalidRequest(cause) }
        var (found, refused) = ([Int: Prompter.Tokens](), [Int: VPackError]())
        for (index, candidate) in candidates.enumerated() {
            do { found[index] = try prompter.get().tokens(of: candidate) } catch {
                refused[index] = VPackError(error)
            }
        }
        return (found, refused)
    }

    /// Scores each output after its prompt. Prompts cut for a long output go first, so the full one stays cached.
    func scorePrompted(_ prompted: [Int: Prompter.Tokens]) throws -> [Int: Double] {
        var found: [Int: Double] = [:]
        let byPrompt = Dictionary(grouping: prompted.sorted { $0.key < $1.key }, by: \.value.prompt)
        for (prompt, group) in byPrompt.sorted(by: { $0.key.count < $1.key.count }) {
            let pool = Pool(shared: prompt, tails: group.map(\.value.output), places: group.map(\.key))
            found.merge(try sums(of: pool, cache: promptCache)) { $1 }
        }
        return found
    }

    private func sums(of pool: Pool, cache: PrefixCache, ends: Completer? = nil) throws -> [Int: Double] {
        if pool.tails.isEmpty { return [:] }
        var scores = try score(pool.tails, after: pool.shared, cache: cache).map { values in
            encoder.rules.sumsInFloat32 ? Double(values.reduce(0, +)) : values.reduce(0) { $0 + Double($1) }
        }
        if let ends { scores = try zip(scores, ends.wordEnds(of: pool)).map(+) }
        guard scores.allSatisfy({ $0.isFinite }) else { throw VPackError.notFinite }
        return Dictionary(uniqueKeysWithValues: zip(pool.places, scores))
    }
}
