/// One step that changes a text before it is split into tokens.
enum Normalizer: Decodable {
    /// Any step that looks at one character at a time, such as lower-casing. `padded` get a space on each side.
    case characters(removed: ScalarSet, padded: ScalarSet, replaced: ScalarMap)
    case unicode(form: NormalForm)
    case replace(pattern: Pattern, with: [UInt8])
    case prepend(text: [UInt8])
    case strip(left: ScalarSet, right: ScalarSet)
    /// Byte-level BPE writes each byte as a printable character.
    case bytes(alphabet: MappedStrings)
    case precompiled(map: CharsMap)
    case sentencePiece(rules: SentencePieceNormalizer)

    /// `isFirst` says that no token comes before the text.
    func applied(to text: Bytes, isFirst: Bool) -> Bytes {
        guard !text.isEmpty else { return text }
        var result: [UInt8] = []
        switch self {
        case .characters(let removed, let padded, let replaced):
            let kept = Text(utf8: text).lazy.filter { !removed.contains($0) }
            result = replaced.applied(to: kept.flatMap { padded.contains($0) ? [" ", $0, " "] : [$0] }).utf8
        case .unicode(let form):
            result = form.applied(to: Text(utf8: text)).utf8
        case .replace(let pattern, let replacement):
            pattern.parts(of: text) { range, isMatch in result += isMatch ? replacement[...] : text[range] }
        case .prepend(let start):
            result = start + text
        case .strip(let left, let right):
            let start = text.end(ofRun: left, from: text.startIndex)
            return text[start..<text.start(ofRun: right, before: text.endIndex, limit: start)]
        case .bytes(let alphabet):
            result.reserveCapacity(2 * text.count)
            for byte in text { result += alphabet[Int(byte)] }
        case .precompiled(let map):
            result = map.appliedByGrapheme(to: text)
        case .sentencePiece(let rules):
            result = rules.applied(to: text, isFirst: isFirst)
        }
        return result[...]
    }
}
