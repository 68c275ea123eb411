import Foundation

/// model.json: the shapes, names and rules of one release.
struct Manifest: Decodable {
    struct Rules: Decodable {
        /// What goes before every text.
        let start: Ids
        /// What predicts a text's first token, if `start` is empty.
        let opening: Ids
        /// A text starts anew after these, as the model never met one. Version 1 has none.
        let strangeLineBreaks: Set<UInt32>?
        let sumsInFloat32: Bool
        let maxCandidates: Int
        /// No token is this long, so longer text is refused without being tokenized.
        let maxCharactersPerToken: Int
        /// Long text loses its start this many characters at a time, and then this many tokens at a time.
        let cutCharacters: Int
        let cutTokens: Int
        let readingPrompt: ReadingPrompt?
    }

    /// The bounds of the search for words.
    struct Completion: Decodable {
        let graph: String
        /// The file of the vocabulary and the word rules.
        let words: String
        let lexicon: String?
        let maxCount: Int
        let maxTokens: Int
        let maxTyped: Int
        /// The most digits in a word, and the most characters that are spelled again or added. Version 1 has neither.
        let maxDigits: Int?
        let maxSearched: Int?
        let lookBack: Int
        let width: Int
        let margin: Double
    }

    struct Graph: Decodable {
        let model: String
        let isCompiled: Bool
        let sha256: String
        /// Of its files, by their paths in it. Version 1 has none for a compiled model.
        let checksums: [String: String]
        /// By role.
        let functions: [String: Signature]
    }

    private struct Format: Decodable {
        let format: String
        let formatVersion: Int
        let features: [String]?
    }

    /// What this library can do. It ignores keys that it does not know, so a model lists all that it needs.
    private static let features: Set = [
        "rank", "batch", "stateless", "completion", "lexicon", "readings", "conversion",
    ]

    let name: String
    let modelVersion: String
    let vocabSize: Int
    let contextLength: Int
    /// Nil if no graph keeps a KV cache.
    let cache: CacheShape?
    /// Version 1 has neither an estimate nor the checksums of its tables.
    let memory: MemoryEstimate?
    let checksums: [String: String]?
    let tokenizer: String
    let rules: Rules
    let rankingGraph: String
    let completion: Completion?
    let conversion: Converter.Weights?
    let graphs: [String: Graph]

    static func read(from folder: URL) throws(VPackError) -> Manifest {
        let file = folder.appendingPathComponent("model.json")
        let manifest: Manifest
        do {
            let data = try Data(contentsOf: file)
            let found = try JSONDecoder.snakeCase().decode(Format.self, from: data)
            guard found.format == "vpack_swift_model", (1...2).contains(found.formatVersion) else {
                throw VPackError.unreadableFile(file, "it has a format that this library does not read")
            }
            if let unknown = found.features?.first(where: { !features.contains($0) }) {
                throw VPackError.unreadableFile(file, "it needs the feature \(unknown), which this library lacks")
            }
            manifest = try JSONDecoder.snakeCase().decode(Manifest.self, from: data)
        } catch {
            throw error as? VPackError ?? .unreadableFile(file, "it is missing or damaged")
        }
        guard manifest.isInRange else { throw .unreadableFile(file, "it has a value that is out of range") }
        return manifest
    }

    /// Maps one of the release's tables.
    func table(_ name: String, in folder: URL) throws(VPackError) -> MappedFile {
        try MappedFile(
            folder.appendingPathComponent(name), checksum: checksums?[name],
            mayChange: !BundledReleases.contains(folder))
    }

    /// The rest of the library relies on this: it divides by sizes, multiplies them, and joins names to paths.
    private var isInRange: Bool {
        let signatures = graphs.values.flatMap(\.functions.values)
        var sizes = [vocabSize, contextLength, rules.maxCandidates, rules.maxCharactersPerToken]
        sizes += [rules.cutCharacters, rules.cutTokens] + signatures.flatMap(\.sizes)
        sizes += cache.map { [$0.layers, $0.heads, $0.slots, $0.width] } ?? []
        sizes += completion.map { [$0.maxCount, $0.maxTokens, $0.maxTyped, $0.lookBack, $0.width] } ?? []
        let ids = rules.start + rules.opening + (rules.readingPrompt?.ids ?? [])
        var names = [name, tokenizer, completion?.words ?? name, completion?.lexicon ?? name]
        names += graphs.values.flatMap { [$0.model, $0.sha256] }
        guard sizes.allSatisfy({ (1...1 << 28).contains($0) }), names.allSatisfy(Self.isFileName) else { return false }
        guard memory?.isInRange ?? true, signatures.allSatisfy({ MemoryEstimate.bytes ~= $0.loadBytes ?? 0 }) else {
            return false
        }
        guard (0..<1).contains(conversion?.model ?? 0), conversion?.prompt ?? 0 >= 0 else { return false }
        return ids.allSatisfy((0..<vocabSize).contains) && (rules.readingPrompt?.contextCharacters ?? 0) >= 0
    }

    private static func isFileName(_ name: String) -> Bool {
        let characters = name.unicodeScalars
        return (1...255).contains(name.utf8.count) && characters.first != "."
            && characters.allSatisfy { $0 >= " " && $0 != "/" }
    }
}

extension JSONDecoder {
    static func snakeCase() -> JSONDecoder {
        let decoder = JSONDecoder()
        decoder.keyDecodingStrategy = .convertFromSnakeCase
        return decoder
    }
}
