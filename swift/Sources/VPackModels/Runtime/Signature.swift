/// What one function of a model takes and gives.
struct Signature: Decodable {
    enum Size: Decodable {
        case fixed(Int)
        case axis(String)

        init(from decoder: any Decoder) throws {
            let value = try decoder.singleValueContainer()
            self = try (try? value.decode(Int.self)).map(Size.fixed) ?? .axis(value.decode(String.self))
        }
    }

    struct Tensor: Decodable {
        /// vpack's name for it.
        let role: String
        /// Its name in the model.
        let name: String
        let shape: [Size]

        func shape(_ sizes: [String: Int]) -> [Int] {
            shape.map { size in
                switch size {
                case .fixed(let size): size
                case .axis(let name): sizes[name] ?? 0
                }
            }
        }
    }

    /// Nil for a model of one plain function, as Core ML refuses a name there.
    let name: String?
    /// The free memory that loading it needs. Version 1 has none.
    let loadBytes: Int?
    /// The largest size of each flexible axis.
    let axes: [String: Int]
    let inputs: [Tensor]
    let outputs: [Tensor]

    /// Every size that it states.
    var sizes: [Int] { Array(axes.values) + (inputs + outputs).flatMap { $0.shape(axes) } }
}

extension [Int] {
    /// The number of elements in an array of this shape. Nil if no memory could hold them.
    var elementCount: Int? {
        let count = reduce(1.0) { $0 * Double($1) }
        return count <= Double(Int32.max) ? Int(count) : nil
    }
}
