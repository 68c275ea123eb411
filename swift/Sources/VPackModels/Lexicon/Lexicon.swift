/// A release's lexicon, read where it lies in its file.
final class Lexicon: Decodable {
    static let format = (name: "vpack_lexicon", version: 1)

    let format: String
    let formatVersion: Int
    let words: MappedTrie
    /// Pieces of text, in which a space stands for the edge of a word.
    let blocked: MappedTrie
    /// In nats, for a word of which only the stem is listed. Nil if there are no such words.
    let unlistedCost: Double?
    /// Nil if no word has a reading.
    let conversion: Readings?
    private let neighbours: [String: String]
    private let confusions: [String: [Slips.Confusion]]

    var slips: Slips {
        func byKey<Value>(_ values: [String: Value]) -> [Unicode.Scalar?: Value] {
            Dictionary(values.map { ($0.unicodeScalars.first, $1) }) { first, _ in first }
        }
        return Slips(neighbours: byKey(neighbours).mapValues(Text.init), confusions: byKey(confusions))
    }

    /// Says whether the keys start with a listed word, or with a good part of one.
    func hasStem(_ keys: Text) -> Bool {
        var node = 0
        for (length, key) in zip(1..., keys) {
            guard let child = words.child(of: node, key) else { return false }
            node = child
            if length >= (words.cost(at: node) == Cost.noWord ? 4 : 2) { return true }
        }
        return false
    }
}
