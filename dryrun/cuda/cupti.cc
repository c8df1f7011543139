// CUPTI's callback API for the driver domain, as cupti_callbacks.h documents it: one subscriber at a time, called on
// the thread of the driver call, on entry and on exit, for the callback ids that it enabled.
#include <cupti.h>

#include <bitset>
#include <cstdlib>
#include <mutex>

#include "dryrun/cuda/machine.h"
#include "dryrun/cuda/stubs.h"

namespace fake_cuda {
namespace {

struct Subscriber {
  CUpti_SubscriberHandle handle = nullptr;
  CUpti_CallbackFunc callback = nullptr;
  void* userdata = nullptr;
  std::bitset<CUPTI_DRIVER_TRACE_CBID_SIZE> enabled;
};

std::mutex mutex;
Subscriber subscribed;

Subscriber* Find(CUpti_SubscriberHandle handle) {
  return handle != nullptr && handle == subscribed.handle ? &subscribed : nullptr;
}

void Deliver(std::uint32_t callback_id, const char* name, const void* parameters, CUresult* result,
             std::uint64_t* correlation) {
  std::unique_lock lock(mutex);
  const Subscriber target = subscribed;
  lock.unlock();
  CUpti_CallbackData data{};
  data.callbackSite = result == nullptr ? CUPTI_API_ENTER : CUPTI_API_EXIT;
  data.functionName = name;
  data.functionParams = parameters;
  data.functionReturnValue = result;
  data.context = ContextOf(CurrentDevice());
  data.correlationData = correlation;
  if (target.enabled[callback_id]) target.callback(target.userdata, CUPTI_CB_DOMAIN_DRIVER_API, callback_id, &data);
}

}  // namespace

extern "C" {

CUptiResult cuptiSubscribe(CUpti_SubscriberHandle* handle, CUpti_CallbackFunc callback, void* userdata) {
  if (handle == nullptr) return CUPTI_ERROR_INVALID_PARAMETER;
  const std::lock_guard lock(mutex);
  if (subscribed.handle != nullptr || std::getenv("FAKE_GPU_CUPTI_TAKEN") != nullptr) {
    return CUPTI_ERROR_MULTIPLE_SUBSCRIBERS_NOT_SUPPORTED;
  }
  *handle = static_cast<CUpti_SubscriberHandle>(NewHandle());
  subscribed = {*handle, callback, userdata, {}};
  Observe(Deliver);
  return CUPTI_SUCCESS;
}

// Under a name of its own, since only newer headers declare it. Its further parameters are ignored.
CUptiResult SubscribeV2(CUpti_SubscriberHandle* handle, CUpti_CallbackFunc callback,
                        void* userdata) asm("cuptiSubscribe_v2");
CUptiResult SubscribeV2(CUpti_SubscriberHandle* handle, CUpti_CallbackFunc callback, void* userdata) {
  return cuptiSubscribe(handle, callback, userdata);
}

CUptiResult cuptiUnsubscribe(CUpti_SubscriberHandle handle) {
  const std::lock_guard lock(mutex);
  if (Find(handle) == nullptr) return CUPTI_ERROR_INVALID_PARAMETER;
  subscribed = {};
  return CUPTI_SUCCESS;
}

CUptiResult cuptiFinalize() {
  const std::lock_guard lock(mutex);
  subscribed = {};
  return CUPTI_SUCCESS;
}

CUptiResult cuptiEnableCallback(uint32_t enable, CUpti_SubscriberHandle handle, CUpti_CallbackDomain domain,
                                CUpti_CallbackId cbid) {
  const std::lock_guard lock(mutex);
  Subscriber* subscriber = Find(handle);
  if (subscriber == nullptr) return CUPTI_ERROR_INVALID_PARAMETER;
  if (domain != CUPTI_CB_DOMAIN_DRIVER_API) return CUPTI_SUCCESS;
  if (cbid >= subscriber->enabled.size()) return CUPTI_ERROR_INVALID_PARAMETER;
  subscriber->enabled[cbid] = enable != 0;
  return CUPTI_SUCCESS;
}

CUptiResult cuptiEnableDomain(uint32_t enable, CUpti_SubscriberHandle handle, CUpti_CallbackDomain domain) {
  const std::lock_guard lock(mutex);
  Subscriber* subscriber = Find(handle);
  if (subscriber == nullptr) return CUPTI_ERROR_INVALID_PARAMETER;
  if (domain != CUPTI_CB_DOMAIN_DRIVER_API) return CUPTI_SUCCESS;
  subscriber->enabled.reset();
  if (enable != 0) subscriber->enabled.set();
  return CUPTI_SUCCESS;
}

CUptiResult cuptiGetVersion(uint32_t* version) {
  *version = CUPTI_API_VERSION;
  return CUPTI_SUCCESS;
}

CUptiResult cuptiGetResultString(CUptiResult /*result*/, const char** str) {
  *str = "refused by the stand-in for CUPTI";
  return CUPTI_SUCCESS;
}

CUptiResult cuptiGetCallbackName(CUpti_CallbackDomain /*domain*/, uint32_t /*cbid*/, const char** name) {
  *name = nullptr;
  return CUPTI_ERROR_INVALID_PARAMETER;
}

CUptiResult cuptiGetDeviceId(CUcontext context, uint32_t* deviceId) {
  const int device = context == nullptr ? CurrentDevice() : DeviceOf(context);
  if (device < 0) return CUPTI_ERROR_INVALID_DEVICE;
  *deviceId = device;
  return CUPTI_SUCCESS;
}

}  // extern "C"
}  // namespace fake_cuda
