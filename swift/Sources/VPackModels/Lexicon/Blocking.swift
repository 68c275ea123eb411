// Blocked words are pieces of text to look for. A space in one stands for the edge of a word.

extension Words {
    /// The characters before a suggestion that may hold the start of a blocked phrase.
    private static let lookBack = 24

    /// A `*` opens an edge, and a script without spaces has none.
    func patterns(blocking word: Text) -> [Text] {
        let inside = Text(spaced(word).dropFirst().dropLast())
        guard let last = inside.split(separator: " ").last else { return [] }
        let end: Text = word.last == "*" || isPhrase(last) ? [] : [" "]
        let starts: [Text] = word.first == "*" || isPhrase(inside) ? [[]] : [[" "], ["'"]]  // as in l'homme
        return starts.map { $0 + inside + end }
    }

    /// Says whether a pattern ends within the text. What was typed before it is the user's own affair.
    func containsBlocked(_ blocked: some WordTrie, in text: Text, after head: Text) -> Bool {
        if blocked.isEmpty { return false }
        let before = Text(head.suffix(Self.lookBack))
        let (whole, own) = (spaced(before + text), spaced(before).count - 1)
        var start = 0
        while start < whole.count {
            // The longest pattern decides. One that spares a word has the cost 1, and hides those that start within it.
            var (node, end, kind) = (0, start, Cost.noWord)
            for at in start..<whole.count {
                guard let child = blocked.child(of: node, whole[at]) else { break }
                node = child
                if blocked.cost(at: node) != Cost.noWord {
                    (end, kind) = (at - (whole[at] == " " ? 1 : 0), blocked.cost(at: node))
                }
            }
            if kind == 0, end >= own { return true }
            start = 1 + (kind == 1 ? max(start, end) : start)
        }
        return false
    }

    /// Folds a text's words, and puts one space round each.
    private func spaced(_ text: Text) -> Text {
        spans(in: text).reduce(into: [" "]) { $0 += folded(Text(text[$1])).removingSuffix(["'"]) + [" "] }
    }
}
