import Foundation

/// Turns text into the token ids that Python gives. Any thread may use it.
public final class Tokenizer: Sendable {
    /// The stages of a tokenizer.json, in order. A SentencePiece model is a special case of them.
    private struct Stages: Decodable {
        let vocabSize: Int
        let rawTokens: AddedTokens?
        let normalizers: [Normalizer]
        let normalizedTokens: AddedTokens?
        let preTokenizers: [PreTokenizer]
        let model: SubwordModel
        /// SentencePiece's sign for a space, if this tokenizer cannot tell the two apart.
        let spaceMark: UInt32?
    }

    private static let maxBytes = 16_000_000
    private let stages: Stages

    /// Opens a model's `tokenizer.table`. `LanguageModel.tokenizer` is the same.
    public convenience init(contentsOf file: URL) throws(VPackError) {
        try self.init(MappedFile(file, checksum: nil, mayChange: true))
    }

    init(_ table: MappedFile) throws(VPackError) {
        stages = try table.decode(Stages.self)
    }

    /// Encodes the text alone: it adds no start token, and never reads a control token out of the text.
    ///
    /// - Throws: `invalidRequest` for more than 16 MB of text.
    public func encode(_ text: String) throws(VPackError) -> [Int] {
        guard text.utf8.count <= Self.maxBytes else {
            throw .invalidRequest("the text is over the limit of \(Self.maxBytes) bytes; encode it in parts")
        }
        return encoding(of: Array(text.utf8)[...], like: nil).ids
    }

    var count: Int { stages.vocabSize }

    /// `earlier` is the encoding of a text that starts alike, whose words need not be split into tokens again.
    func encoding(of text: Text, like earlier: Encoding? = nil) -> Encoding {
        var encoding = encoding(of: text.utf8[...], like: earlier)
        if let mark = text.first(where: { $0.value == stages.spaceMark }) { encoding.lost.append(mark) }
        return encoding
    }

    private func encoding(of text: Bytes, like earlier: Encoding?) -> Encoding {
        var encoding = Encoding(earlierWords: earlier?.words ?? [], earlierIds: earlier?.ids ?? [])
        encoding.ids.reserveCapacity(text.count)
        stages.rawTokens.split(text, into: &encoding) { raw, encoding in
            let normalized = stages.normalizers.reduce(raw) { $1.applied(to: $0, isFirst: encoding.ids.isEmpty) }
            stages.normalizedTokens.split(normalized, into: &encoding) { part, encoding in
                let isFirst = raw.startIndex == text.startIndex && part.startIndex == normalized.startIndex
                encode(part, isFirst: isFirst, from: 0, into: &encoding)
            }
        }
        return encoding
    }

    /// Runs the pre-tokenizers from one on, and then the model. `isFirst` says that the text starts with this part.
    private func encode(_ part: Bytes, isFirst: Bool, from step: Int, into encoding: inout Encoding) {
        guard !part.isEmpty else { return }
        guard step < stages.preTokenizers.count else { return encoding.add(part, by: stages.model) }
        stages.preTokenizers[step].split(part, isFirst: isFirst) { word, startsPart in
            encode(word, isFirst: isFirst && startsPart, from: step + 1, into: &encoding)
        }
    }
}

struct Encoding {
    var ids = Ids()
    /// The UTF-8 of what became the unknown token, or was dropped for lack of one.
    var lost: [UInt8] = []
    /// The first words with their places in `ids`, up to one that lost something. Likewise for an earlier text.
    fileprivate var words: [(text: Bytes, ids: Range<Int>)] = []
    fileprivate let earlierWords: [(text: Bytes, ids: Range<Int>)]
    fileprivate let earlierIds: Ids

    fileprivate mutating func add(_ word: Bytes, by model: SubwordModel) {
        let start = ids.count
        if words.count < earlierWords.count, earlierWords[words.count].text == word {
            ids += earlierIds[earlierWords[words.count].ids]
        } else {
            model.encode(word, into: &self)
        }
        if lost.isEmpty, words.count < Self.keptWords { words.append((word, start..<ids.count)) }
    }

    private static let keptWords = 1024
}
