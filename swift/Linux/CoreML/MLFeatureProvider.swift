import Foundation

open class MLFeatureValue: NSObject {
    private let array: MLMultiArray

    open var multiArrayValue: MLMultiArray? { array }

    private init(array: MLMultiArray) {
        self.array = array
    }

    public convenience init(multiArray value: MLMultiArray) {
        self.init(array: value)
    }
}

public protocol MLFeatureProvider: AnyObject {
    var featureNames: Set<String> { get }

    func featureValue(for featureName: String) -> MLFeatureValue?
}

open class MLDictionaryFeatureProvider: NSObject, MLFeatureProvider {
    private let values: [String: MLFeatureValue]

    open var featureNames: Set<String> { Set(values.keys) }

    public init(dictionary: [String: Any]) throws {
        values = try dictionary.mapValues { value in
            guard let feature = value as? MLFeatureValue else { throw StandInError("\(value) is no MLFeatureValue") }
            return feature
        }
    }

    open func featureValue(for featureName: String) -> MLFeatureValue? { values[featureName] }
}
