import Foundation

/// A loaded model: its functions, and the caches, which `dropCaches` drops as one.
final class Session {
    private struct Caches {
        /// Ranking and completion share it, if they run on one graph.
        let text: PrefixCache
        /// A reading's prompt differs from the text from its start.
        let prompt: PrefixCache
        var completer: Completer?
        var converter: Converter?

        init(_ shape: CacheShape?) { (text, prompt) = (PrefixCache(shape), PrefixCache(shape)) }
    }

    private let encoder: TextEncoder
    private let manifest: Manifest
    private let folder: URL
    private let predictions: Int
    private let graphs: Graphs
    private let ranking: any Graph
    private var words: (table: Vocabulary.Table, known: KnownWords)?
    private var caches: Caches

    /// Loads what ranking needs. A phone's peak is far higher if a function for completion alone comes first.
    init(_ manifest: Manifest, in folder: URL, tokenizer: Tokenizer, sizes: MemoryEstimate.Sizes, monitor: Monitor)
        throws
    {
        (self.manifest, self.folder, predictions) = (manifest, folder, sizes.predictions)
        encoder = TextEncoder(tokenizer: tokenizer, rules: manifest.rules, contextLength: manifest.contextLength)
        caches = Caches(manifest.cache)
        graphs = Graphs(manifest, in: folder, sizes: sizes, monitor: monitor)
        ranking = try graphs.named(manifest.rankingGraph)
        try ranking.loadForRanking()
    }

    var scorer: Scorer {
        Scorer(graph: ranking, encoder: encoder, contextCache: caches.text, promptCache: caches.prompt)
    }

    func completer() throws -> Completer {
        if let made = caches.completer { return made }
        guard let limits = manifest.completion else {
            throw VPackError.invalidRequest("\(manifest.name) has no graph that gives logits; build it again")
        }
        let (table, known) = try readWords(limits)
        let cache = limits.graph == manifest.rankingGraph ? caches.text : PrefixCache(manifest.cache)
        let tree = TokenTree(graph: try graphs.named(limits.graph), cache: cache, capacity: predictions)
        let completer = Completer(
            tree: tree, encoder: encoder, vocabulary: Vocabulary(table), known: known, limits: limits)
        caches.completer = completer
        return completer
    }

    func converter() throws -> Converter {
        if let made = caches.converter { return made }
        guard let weights = manifest.conversion, let known = try manifest.completion.map(readWords)?.known,
            let readings = known.readings
        else {
            throw VPackError.invalidRequest(
                "\(manifest.name) has no words with readings; build it again, with its language's or with --lexicon")
        }
        let converter = Converter(readings, known: known, scorer: scorer, weights: weights)
        caches.converter = converter
        return converter
    }

    func dropCaches() { caches = Caches(manifest.cache) }

    /// Reads them once. They outlast the caches.
    private func readWords(_ limits: Manifest.Completion) throws -> (table: Vocabulary.Table, known: KnownWords) {
        if let words { return words }
        let table = try manifest.table(limits.words, in: folder).decode(Vocabulary.Table.self)
        guard table.spellings.count <= manifest.vocabSize else {
            throw VPackError.unreadableFile(
                folder.appendingPathComponent(limits.words), "it has more tokens than the model")
        }
        let lexicon = try limits.lexicon.map { name in
            let lexicon = try manifest.table(name, in: folder).decode(Lexicon.self)
            guard (lexicon.format, lexicon.formatVersion) == Lexicon.format else {
                throw VPackError.unreadableFile(
                    folder.appendingPathComponent(name), "it has a format that this library does not read")
            }
            return lexicon
        }
        let read = (table, KnownWords(table.words, lexicon: lexicon))
        words = read
        return read
    }
}
