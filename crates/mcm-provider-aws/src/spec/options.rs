//! The small objects of a `providerSpec`.

use aws_sdk_ec2::types::{
    CapacityReservationSpecification, CapacityReservationTarget, CpuOptionsRequest,
    IamInstanceProfileSpecification, InstanceMarketOptionsRequest, InstanceMetadataOptionsRequest,
    MarketType, SpotInstanceType, SpotMarketOptions,
};

use crate::fields::JsonField;

const MARKETS: [&str; 3] = ["spot", "capacity-block", "interruptible-capacity-reservation"];
const SWITCH: [&str; 2] = ["enabled", "disabled"];

pub(super) fn instance_profile(iam: &JsonField<'_>) -> IamInstanceProfileSpecification {
    let (name, arn) = (iam.get("name").filled_text(), iam.get("arn").filled_text());
    iam.check(name.is_some() != arn.is_some(), "needs exactly one of name and arn");
    IamInstanceProfileSpecification::builder().set_name(name).set_arn(arn).build()
}

pub(super) fn market(spec: &JsonField<'_>) -> Option<InstanceMarketOptionsRequest> {
    let (options, price) = (spec.get("instanceMarketOptions"), spec.get("spotPrice").text());
    let request = InstanceMarketOptionsRequest::builder();
    if options.is_present() {
        let market = options.get("marketType").required_choice(&MARKETS);
        return Some(request.set_market_type(market).build());
    }
    // An empty price asks for a spot instance too, at no more than the on-demand price.
    let spot = SpotMarketOptions::builder()
        .spot_instance_type(SpotInstanceType::OneTime)
        .set_max_price(Some(price?).filter(|price| !price.is_empty()));
    Some(request.market_type(MarketType::Spot).spot_options(spot.build()).build())
}

pub(super) fn reservation(spec: &JsonField<'_>) -> Option<CapacityReservationSpecification> {
    let field = spec.get("capacityReservation");
    let names = [
        "capacityReservationPreference",
        "capacityReservationId",
        "capacityReservationResourceGroupArn",
    ];
    let request = CapacityReservationSpecification::builder();
    let [preference, id, group] = names.map(|name| field.get(name));
    match [preference.filled_text(), id.text(), group.text()] {
        [None, None, None] => None,
        [Some(preference), None, None] => {
            Some(request.capacity_reservation_preference(preference.as_str().into()).build())
        }
        [None, id, group] if id.is_none() || group.is_none() => {
            let target = CapacityReservationTarget::builder()
                .set_capacity_reservation_id(id)
                .set_capacity_reservation_resource_group_arn(group);
            Some(request.capacity_reservation_target(target.build()).build())
        }
        _ => {
            field.reject(format!("may have only one of {}", names.join(", ")));
            None
        }
    }
}

pub(super) fn metadata(spec: &JsonField<'_>) -> Option<InstanceMetadataOptionsRequest> {
    let field = Some(spec.get("instanceMetadataOptions")).filter(JsonField::is_present)?;
    let request = InstanceMetadataOptionsRequest::builder()
        .set_http_endpoint(field.get("httpEndpoint").filled_choice(&SWITCH))
        .set_http_protocol_ipv6(field.get("httpProtocolIpv6").filled_choice(&SWITCH))
        .set_http_tokens(field.get("httpTokens").filled_choice(&["required", "optional"]))
        .set_http_put_response_hop_limit(field.get("httpPutResponseHopLimit").integer_in(0..=64));
    Some(request.build())
}

pub(super) fn processor(spec: &JsonField<'_>) -> Option<CpuOptionsRequest> {
    let field = Some(spec.get("cpuOptions")).filter(JsonField::is_present)?;
    let (cores, threads) = (field.get("coreCount"), field.get("threadsPerCore"));
    cores.check(cores.is_present() || !threads.is_present(), "is required with threadsPerCore");
    threads.check(threads.is_present() || !cores.is_present(), "is required with coreCount");
    let request = CpuOptionsRequest::builder()
        .set_core_count(cores.integer())
        .set_threads_per_core(threads.integer_in(1..=2))
        .set_amd_sev_snp(field.get("amdSevSnp").choice(&SWITCH));
    Some(request.build())
}
