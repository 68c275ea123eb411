/// Finds whole words that finish or follow what was typed.
struct Completer {
    let tree: TokenTree
    let encoder: TextEncoder
    let vocabulary: Vocabulary
    let limits: Manifest.Completion

    func complete(_ text: Text, count: Int) throws -> [ScoredText] {
        guard count >= 1, count <= limits.maxCount else {
            throw VPackError.invalidRequest("the number of suggestions is \(count); it must be 1 to \(limits.maxCount)")
        }
        guard let cursor = try Cursor(text, encoder: encoder, vocabulary: vocabulary, limits: limits) else { return [] }
        tree.trunk = cursor.ids
        let isJoined = text.last.map { !vocabulary.words.spaces.contains($0) } ?? false
        let search = Search(
            tree: tree, cursor: cursor, count: count,
            depth: min(limits.maxTokens, encoder.contextLength - cursor.ids.count),
            width: max(limits.width, 2 * count), margin: limits.margin)
        return try search.run().enumerated().map { index, path in
            ScoredText(
                text: path.suggestion(at: cursor).string, logProbability: -path.cost, index: index,
                replaces: cursor.typed.text.string, needsSpace: isJoined && cursor.isAfterSpace(path.draft))
        }
    }

    /// Scores the end of the word that each candidate ends in. After anything else, such as a phrase, it is 0.
    func wordEnds(of pool: Pool) throws -> [Double] {
        func word(_ tail: Ids) -> Text { vocabulary.words.trailing(vocabulary.text(of: pool.shared + tail)) }
        let tails = Set(pool.tails).filter { !word($0).isEmpty }.sorted { $0.lexicographicallyPrecedes($1) }
        tree.trunk = pool.shared
        let ends = try tree.map(tails) { vocabulary.endLogProbability(of: word($0), $1) }
        return pool.tails.map { ends[$0] ?? 0 }
    }
}
