/// Ranks candidates, and keeps the last context's KV cache from one keystroke to the next.
final class Scorer {
    private let graph: any ScoringGraph
    private let encoder: TextEncoder
    // A reading's prompt and the plain context differ from their start, so each has its own cache.
    private let contextCache: PrefixCache
    private let promptCache: PrefixCache

    init(graph: any ScoringGraph, encoder: TextEncoder, cacheShape: CacheShape?) {
        self.graph = graph
        self.encoder = encoder
        contextCache = PrefixCache(cacheShape)
        promptCache = PrefixCache(cacheShape)
    }

    /// With `ends`, the score includes that each candidate's last word ends there.
    func rank(_ candidates: [Text], after context: Text, keepEnd: Bool, ends: Completer?) throws -> [ScoredText] {
        let pool = try encoder.pool(candidates, after: context, keepEnd: keepEnd, readsLast: ends != nil)
        var scores = try sums(of: pool, cache: contextCache)
        if let ends { scores = try zip(scores, ends.wordEnds(of: pool)).map(+) }
        guard scores.allSatisfy({ $0.isFinite }) else { throw VPackError.notFinite }
        return scores.enumerated().map { ScoredText(text: candidates[$0].string, logProbability: $1, index: $0) }
            .sorted { ($1.logProbability, $0.index) < ($0.logProbability, $1.index) }
    }

    /// Sorts by the weighted sum of both scores. Then come the candidates that have one score, and then the rest.
    func rank(_ candidates: [Text], after context: Text, reading: Text, keepEnd: Bool) throws -> [ScoredText] {
        let context = keepEnd ? encoder.lastCharacters(of: context) : context
        let prompter = try Prompter(encoder, context: context, reading: reading)
        try encoder.requireCount(of: candidates)
        var (seen, problems, conversions) = (Set<Text>(), [Int: VPackError](), [Int: Prompter.Conversion]())
        for (index, candidate) in candidates.enumerated() {
            try encoder.requireNew(candidate, among: &seen)
            do { conversions[index] = try prompter.conversion(to: candidate) } catch {
                problems[index] = VPackError(error)
            }
        }
        let (weight, converted) = (prompter.rules.lmWeight, try sums(of: conversions))
        let plain =
            weight > 0 ? try plainSums(of: candidates, after: context, keepEnd: keepEnd, problems: &problems) : [:]
        if converted.isEmpty, plain.isEmpty, let problem = problems[0] { throw problem }

        let placed = candidates.enumerated().map { index, candidate in
            let (own, weighted) = (converted[index], plain[index].map { weight * $0 })
            let whole = problems[index] == nil ? own.map { $0 + (weighted ?? 0) } : nil
            let scored = ScoredText(
                text: candidate.string, logProbability: whole ?? -.infinity, index: index, readingLogProbability: own,
                plainLogProbability: plain[index], problem: problems[index])
            let partial = (own ?? weighted).map { (1, -$0, index) }
            return (place: whole.map { (0, -$0, index) } ?? partial ?? (2, 0, index), scored: scored)
        }
        return placed.sorted { $0.place < $1.place }.map(\.scored)
    }

    /// Scores each output after its prompt. Prompts cut for a long output go first, so the full one stays cached.
    private func sums(of conversions: [Int: Prompter.Conversion]) throws -> [Int: Double] {
        var found: [Int: Double] = [:]
        let byPrompt = Dictionary(grouping: conversions.sorted { $0.key < $1.key }, by: \.value.prompt)
        for (prompt, group) in byPrompt.sorted(by: { $0.key.count < $1.key.count }) {
            let scores = try sums(of: Pool(shared: prompt, tails: group.map(\.value.output)), cache: promptCache)
            for (member, score) in zip(group, scores) { found[member.key] = score }
        }
        return found
    }

    /// Scores as one pool the candidates that can be scored alone, and notes why each other one cannot.
    private func plainSums(of candidates: [Text], after context: Text, keepEnd: Bool, problems: inout [Int: VPackError])
        throws -> [Int: Double]
    {
        func pool(_ indices: [Int]) throws -> Pool {
            try encoder.pool(indices.map { candidates[$0] }, after: context, keepEnd: keepEnd)
        }
        var usable = Array(candidates.indices)
        let whole = try? pool(usable)
        if whole == nil {
            usable.removeAll { index in
                guard case .failure(let error) = Result(catching: { try pool([index]) }) else { return false }
                problems[index] = problems[index] ?? VPackError(error)
                return true
            }
        }
        if usable.isEmpty { return [:] }
        return try Dictionary(uniqueKeysWithValues: zip(usable, sums(of: whole ?? pool(usable), cache: contextCache)))
    }

    private func sums(of pool: Pool, cache: PrefixCache) throws -> [Double] {
        // Candidates that normalize to one text are scored once, and tie.
        var (distinct, places) = ([Ids](), [Ids: Int]())
        for tail in pool.tails where places[tail] == nil {
            places[tail] = distinct.count
            distinct.append(tail)
        }
        let sums = try graph.score(distinct, after: pool.shared, cache: cache).map { values in
            encoder.rules.sumsInFloat32 ? Double(values.reduce(0, +)) : values.reduce(0) { $0 + Double($1) }
        }
        guard sums.allSatisfy({ $0.isFinite }) else { throw VPackError.notFinite }
        return pool.tails.compactMap { places[$0].map { sums[$0] } }
    }
}
