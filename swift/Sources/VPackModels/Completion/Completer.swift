/// Finds whole words that finish, correct or follow what was typed.
struct Completer {
    let tree: TokenTree
    let encoder: TextEncoder
    let vocabulary: Vocabulary
    let known: KnownWords
    let limits: Manifest.Completion

    func complete(_ text: Text, count: Int) throws -> [ScoredText] {
        guard count >= 1, count <= limits.maxCount else {
            throw VPackError.invalidRequest("the number of suggestions is \(count); it must be 1 to \(limits.maxCount)")
        }
        guard let cursor = try Cursor(text, encoder: encoder, vocabulary: vocabulary, limits: limits) else { return [] }
        tree.trunk = cursor.ids
        let keystroke = Keystroke(text, cursor: cursor, tree: tree, known: known, limits: limits, count: count)
        let (found, correction) = try keystroke.answer()
        return found.enumerated().map { index, each in
            ScoredText(
                text: each.text.string, logProbability: each.score, index: index, replaces: cursor.typed.text.string,
                needsSpace: each.needsSpace, correction: correction?.string)
        }
    }

    /// Scores the end of the word that each candidate ends in. After anything else, such as a phrase, it is 0.
    func wordEnds(of pool: Pool) throws -> [Double] {
        func word(_ tail: Ids) -> Text { vocabulary.lastWord(of: pool.shared + tail) }
        let tails = Set(pool.tails).filter { !word($0).isEmpty }.sorted { $0.lexicographicallyPrecedes($1) }
        tree.trunk = pool.shared
        var ends: [Ids: Double] = [:]
        try tree.read(tails) { ends[$0] = vocabulary.endLogProbability(of: word($0), $1) }
        return pool.tails.map { ends[$0] ?? 0 }
    }
}
