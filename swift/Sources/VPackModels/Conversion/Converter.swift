/// Turns a reading, such as pinyin or kana, into text. It remembers the last reading's search.
final class Converter {
    struct Weights: Decodable {
        /// The model's share of a score. The dictionary has the rest.
        let model: Double
        /// How much the log-probability after a reading's prompt counts besides.
        let prompt: Double
    }

    /// converter.py has the same.
    private static let (maxReading, maxCount) = (256, 1000)

    private let (lattice, known, scorer, weights): (Lattice, KnownWords, Scorer, Weights)
    private var paths: Paths?
    private var allowsOffensive = false

    init(_ readings: Readings, known: KnownWords, scorer: Scorer, weights: Weights) {
        (lattice, self.known, self.scorer, self.weights) = (Lattice(readings), known, scorer, weights)
    }

    func follow(_ userWords: UserWords, allowsOffensive: Bool) {
        if allowsOffensive != self.allowsOffensive { (paths, self.allowsOffensive) = (nil, allowsOffensive) }
        known.follow(userWords, allowsOffensive: allowsOffensive)
        lattice.follow(userWords)
    }

    func convert(_ reading: Text, after context: Text, count: Int) throws -> [Conversion] {
        guard count >= 1, count <= Self.maxCount else {
            throw VPackError.invalidRequest("the number of candidates is \(count); it must be 1 to \(Self.maxCount)")
        }
        guard reading.count <= Self.maxReading else {
            throw VPackError.invalidRequest(
                "the reading has \(reading.count) characters, over the limit of \(Self.maxReading); commit its start first"
            )
        }
        if reading.isEmpty { return [] }
        if paths?.context != context { paths = nil }
        let kept = lattice.move(to: reading)
        let paths =
            try paths
            ?? Paths(readings: lattice.readings, known: known, scorer: scorer, weight: weights.model, context: context)
        self.paths = paths
        try paths.extend(kept: kept, to: lattice)
        let candidates = Candidates(reading, lattice: lattice, paths: paths, known: known)
        return try candidates.first(count, with: rescored(candidates, after: context))
    }

    /// Adds the scores after the reading's prompt, for as many as fit in a call. The others get the worst.
    private func rescored(_ candidates: Candidates, after context: Text) throws -> Candidates.Sentences {
        let sentences = candidates.sentences
        // More keys are sure to follow half a syllable. And the prompt may not hold the reading.
        guard weights.prompt > 0, sentences.count > 1, !candidates.isWithinSyllable,
            let prompter = try? Prompter(
                scorer.encoder, context: context, reading: candidates.literals[0], keepEnd: true)
        else { return sentences }
        var (fitting, call) = ([Int: Prompter.Tokens](), Call(maxPaths: Paths.beam, maxNodes: Paths.maxNodes))
        for (index, sentence) in sentences.enumerated() {
            guard let ids = try? prompter.tokens(of: sentence.path.text) else { continue }
            if call.takes(ids.output.dropLast()) { fitting[index] = ids }
        }
        guard fitting.count > 1 else { return sentences }
        let sums = try scorer.scorePrompted(fitting)
        let worst = sums.values.min() ?? 0
        return sentences.enumerated().map { ($1.path, $1.score + weights.prompt * (sums[$0] ?? worst)) }
            .sorted { $0.score > $1.score }
    }
}
