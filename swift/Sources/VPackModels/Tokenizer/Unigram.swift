/// The pieces with the highest total score, by Viterbi's algorithm.
final class Unigram: Decodable, Sendable {
    private struct Best {
        var score = 0.0
        /// Of the last piece. Nil until a path reaches this place.
        var start: Int?
        var id: Int?
    }

    private let pieces: Trie
    /// By id. SentencePiece adds in single precision and `tokenizers` in double, which settles close calls differently.
    private let singleScores: MappedArray<Float>?
    private let doubleScores: MappedArray<Double>?
    private let unknownScore: Double
    private let fallback: Fallback

    /// SentencePiece brings its totals back to zero once they pass this, to keep their precision.
    private static let largestSingleTotal = 100_000.0

    func encode(_ word: Bytes, into encoding: inout Encoding) {
        let first = word.startIndex
        var (best, reach) = ([Best](repeating: Best(), count: word.count + 1), first)
        for character in word.characters {
            let start = character.lowerBound
            if singleScores != nil, case let total = best[start - first].score, abs(total) > Self.largestSingleTotal {
                for place in start - first...reach - first { best[place].score = sum(best[place].score, -total) }
            }
            func offer(_ id: Int?, to end: Int, score: Double) {
                let total = sum(best[start - first].score, score)
                if best[end - first].start == nil || total > best[end - first].score {
                    best[end - first] = Best(score: total, start: start, id: id)
                }
                reach = max(reach, end)
            }
            var isKnown = false
            pieces.matches(in: word, from: start) { end, id in
                offer(id, to: end, score: singleScores.map { Double($0[id]) } ?? doubleScores?[id] ?? 0)
                isKnown = isKnown || end == character.upperBound
            }
            if !isKnown { offer(nil, to: character.upperBound, score: unknownScore) }
        }

        var (parts, end) = ([(end: Int, id: Int?)](), word.endIndex)
        while let start = best[end - first].start {
            parts.append((end, best[end - first].id))
            end = start
        }
        // The unknown token's own name, where that is no control token, joins the unknown text beside it.
        for index in parts.indices.dropFirst()
        where parts[index - 1...index].allSatisfy({ $0.id == nil || $0.id == fallback.unknown }) {
            (parts[index - 1].id, parts[index].id) = (nil, nil)
        }
        fallback.encode(parts.reversed(), of: word, into: &encoding)
    }

    private func sum(_ first: Double, _ second: Double) -> Double {
        singleScores == nil ? first + second : Double(Float(first) + Float(second))
    }
}
