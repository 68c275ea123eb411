/// The last stage, which turns one word into tokens.
enum SubwordModel: Decodable {
    case unigram(model: Unigram)
    case bytePairs(model: BytePairs)
    case sentencePieceBytePairs(model: SentencePieceBytePairs)
    case wordPiece(model: WordPiece)

    func encode(_ word: Bytes, into encoding: inout Encoding) {
        switch self {
        case .unigram(let model): model.encode(word, into: &encoding)
        case .bytePairs(let model): model.encode(word, into: &encoding)
        case .sentencePieceBytePairs(let model): model.encode(word, into: &encoding)
        case .wordPiece(let model): model.encode(word, into: &encoding)
        }
    }
}

/// What stands for text that has no token.
struct Fallback: Decodable {
    /// Nil if such text is dropped.
    let unknown: Int?
    /// The token of each byte, negative if there is none. Empty without byte fallback.
    private let bytes: MappedArray<Int32>

    func byteTokens(of text: Bytes) -> Ids? {
        let ids = text.map { bytes.number(Int($0)) }
        return bytes.count > 0 && ids.allSatisfy { $0 >= 0 } ? ids : nil
    }

    /// Adds the parts of a word. Those in a row that have no id share one unknown token, or become bytes.
    func encode(_ parts: some Sequence<(end: Int, id: Int?)>, of word: Bytes, into encoding: inout Encoding) {
        var (known, end) = (word.startIndex, word.startIndex)
        for part in parts {
            if let id = part.id {
                encode(word[known..<end], into: &encoding)
                encoding.ids.append(id)
                known = part.end
            }
            end = part.end
        }
        encode(word[known..<end], into: &encoding)
    }

    func encode(_ text: Bytes, into encoding: inout Encoding) {
        guard !text.isEmpty else { return }
        if let ids = byteTokens(of: text) {
            encoding.ids += ids
            return
        }
        if let unknown { encoding.ids.append(unknown) }
        encoding.lost += text
    }
}

/// BERT's model: the longest piece, again and again. A word that it cannot finish is unknown as a whole.
final class WordPiece: Decodable, Sendable {
    private let pieces: Trie
    /// What the pieces within a word start with, such as `##`.
    private let innerPrefix: [UInt8]
    private let maxCharacters: Int
    private let fallback: Fallback

    func encode(_ word: Bytes, into encoding: inout Encoding) {
        var (ids, start, root) = (Ids(), word.startIndex, Int?.some(0))
        let fits = word.lazy.filter { !UTF8.isContinuation($0) }.count <= maxCharacters
        while fits, let node = root, let (end, id) = pieces.longestMatch(in: word, from: start, root: node) {
            ids.append(id)
            (start, root) = (end, pieces.node(after: innerPrefix))
        }
        if start == word.endIndex { encoding.ids += ids } else { fallback.encode(word, into: &encoding) }
    }
}
