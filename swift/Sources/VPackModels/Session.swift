import Foundation

/// All that a model loads or caches, which `unload` drops as one.
final class Session {
    let scorer: Scorer

    private let encoder: TextEncoder
    private let manifest: Manifest
    private let folder: URL
    private let graphs: Graphs
    private var madeCompleter: Completer?

    init(_ manifest: Manifest, in folder: URL, tokenizer: Tokenizer, monitor: Monitor) throws {
        self.manifest = manifest
        self.folder = folder
        graphs = Graphs(manifest, in: folder, monitor: monitor)
        encoder = TextEncoder(tokenizer: tokenizer, rules: manifest.rules, contextLength: manifest.contextLength)
        scorer = Scorer(graph: try graphs.named(manifest.rankingGraph), encoder: encoder, cacheShape: manifest.cache)
    }

    func completer() throws -> Completer {
        if let madeCompleter { return madeCompleter }
        guard let limits = manifest.completion, let graph = try graphs.named(limits.graph) as? any PredictingGraph
        else {
            throw VPackError.invalidRequest(
                "\(manifest.name) has no graph that gives logits; build it with batch or stateless in --graphs")
        }
        let file = folder.appendingPathComponent(limits.words)
        let vocabulary = Vocabulary(try MappedFile(file).decode(Vocabulary.Table.self))
        guard vocabulary.count <= manifest.vocabSize else {
            throw VPackError.unreadableFile(file, "it has more tokens than the model")
        }
        let tree = TokenTree(graph: graph, trunk: PrefixCache(manifest.cache), keptBytes: limits.keptBytes)
        let completer = Completer(tree: tree, encoder: encoder, vocabulary: vocabulary, limits: limits)
        madeCompleter = completer
        return completer
    }
}
