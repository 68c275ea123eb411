/// Costs are whole numbers of eighths of a nat, so that Python and Swift compare them alike.
enum Cost {
    static let unit = 8
    static let noWord = 255
}

/// One of the words with the same keys, such as `well` and `we'll`.
struct Form {
    let text: Text
    let cost: Int
}

/// Words by the keys that type them. Node 0 is the root.
protocol WordTrie: AnyObject {
    /// The cost of the commonest word that ends at a node, or `Cost.noWord`.
    func cost(at node: Int) -> Int
    /// The same for the words that end there or further on.
    func least(at node: Int) -> Int
    func child(of node: Int, _ key: Unicode.Scalar) -> Int?
    /// Goes through them in the order of their keys.
    func forEachChild(of node: Int, _ visit: (Unicode.Scalar, Int) -> Void)
    /// Lists the words that end at a node, which `keys` lead to.
    func forms(at node: Int, keys: Text) -> [Form]
}

extension WordTrie {
    var isEmpty: Bool { least(at: 0) == Cost.noWord }

    func walk(_ keys: Text, from start: Int = 0) -> Int? {
        var node = start
        for key in keys {
            guard let next = child(of: node, key) else { return nil }
            node = next
        }
        return node
    }

    func lookup(_ keys: Text) -> [Form] { walk(keys).map { forms(at: $0, keys: keys) } ?? [] }
}

/// Nodes are numbered breadth first, so a node's children are side by side.
final class MappedTrie: WordTrie, Decodable {
    private let labels: MappedArray<Int32>
    private let firstChildren: MappedArray<Int32>
    private let costs: MappedArray<UInt8>
    private let least: MappedArray<UInt8>
    /// The words that are not spelled as their keys, in the order of their nodes.
    private let formNodes: MappedArray<Int32>
    private let formCosts: MappedArray<UInt8>
    private let formTexts: MappedStrings

    func cost(at node: Int) -> Int { Int(costs[node]) }
    func least(at node: Int) -> Int { Int(least[node]) }

    func child(of node: Int, _ key: Unicode.Scalar) -> Int? { labels.index(of: Int(key.value), in: children(of: node)) }

    func forEachChild(of node: Int, _ visit: (Unicode.Scalar, Int) -> Void) {
        for child in children(of: node) { visit(Unicode.Scalar(UInt32(bitPattern: labels[child])) ?? "\0", child) }
    }

    func forms(at node: Int, keys: Text) -> [Form] {
        guard cost(at: node) != Cost.noWord else { return [] }
        let first = (0..<formNodes.count).partitionPoint { formNodes.number($0) >= node }
        let stored = (first..<formNodes.count).prefix { formNodes.number($0) == node }
        if stored.isEmpty { return [Form(text: keys, cost: cost(at: node))] }
        return stored.map { Form(text: Text(utf8: formTexts[$0]), cost: Int(formCosts[$0])) }
    }

    /// Gives the bytes of a node's one form, which need not be text.
    func packedForm(at node: Int) -> UnsafeBufferPointer<UInt8> {
        formTexts[formNodes.index(of: node, in: 0..<formNodes.count) ?? -1]
    }

    func hasChildren(_ node: Int) -> Bool { !children(of: node).isEmpty }

    /// Children come after their parent, so no file can make a search go round in a circle.
    private func children(of node: Int) -> Range<Int> {
        firstChildren.span(node).clamped(to: node + 1..<max(node + 1, labels.count))
    }
}

/// Each node knows its first child and its next sibling, which takes far less memory than a dictionary for each.
final class GrowingTrie: WordTrie {
    private struct Node {
        let key: Unicode.Scalar
        var sibling: Int32
        var child: Int32 = 0
        var cost = UInt8(Cost.noWord)
        var least = UInt8(Cost.noWord)
    }

    private var nodes = [Node(key: "\0", sibling: 0)]
    private var forms: [Int: [Form]] = [:]

    /// Adds a word, or lowers its cost.
    func add(_ text: Text, keys: Text, cost: Int) {
        var node = 0
        nodes[0].least = min(nodes[0].least, UInt8(cost))
        for key in keys {
            node = child(of: node, key) ?? insert(key, under: node)
            nodes[node].least = min(nodes[node].least, UInt8(cost))
        }
        nodes[node].cost = min(nodes[node].cost, UInt8(cost))
        var own = forms[node] ?? []
        let earlier = own.firstIndex { $0.text == text }.map { own.remove(at: $0).cost }
        own.append(Form(text: text, cost: min(cost, earlier ?? cost)))
        forms[node] = own.sorted { $0.text.lexicographicallyPrecedes($1.text) }
    }

    func cost(at node: Int) -> Int { Int(nodes[node].cost) }
    func least(at node: Int) -> Int { Int(nodes[node].least) }
    func forms(at node: Int, keys: Text) -> [Form] { forms[node] ?? [] }

    func child(of node: Int, _ key: Unicode.Scalar) -> Int? {
        var child = Int(nodes[node].child)
        while child != 0, nodes[child].key < key { child = Int(nodes[child].sibling) }
        return child != 0 && nodes[child].key == key ? child : nil
    }

    func forEachChild(of node: Int, _ visit: (Unicode.Scalar, Int) -> Void) {
        var child = Int(nodes[node].child)
        while child != 0 {
            visit(nodes[child].key, child)
            child = Int(nodes[child].sibling)
        }
    }

    private func insert(_ key: Unicode.Scalar, under parent: Int) -> Int {
        var (before, next) = (Int?.none, nodes[parent].child)
        while next != 0, nodes[Int(next)].key < key { (before, next) = (Int(next), nodes[Int(next)].sibling) }
        if let before { nodes[before].sibling = Int32(nodes.count) } else { nodes[parent].child = Int32(nodes.count) }
        nodes.append(Node(key: key, sibling: next))
        return nodes.count - 1
    }
}
